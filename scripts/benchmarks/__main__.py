import argparse
import shutil
import tempfile
from pathlib import Path

from scripts.benchmarks import against_peers, agents, of_served, parallel

CASES = {
    case.__name__.replace("_", "-"): case
    for case in (*agents.CASES, *against_peers.CASES, *parallel.CASES, *of_served.CASES)
}

parser = argparse.ArgumentParser(
    prog="scripts/bench",
    formatter_class=argparse.RawDescriptionHelpFormatter,
    epilog="\n".join(f"{name:<14} {case.__doc__}" for name, case in CASES.items()),
)
parser.add_argument("cases", nargs="+", choices=[*CASES, "all"], metavar="CASE", help="those below, or all")
parser.add_argument("--ollama", default=shutil.which("ollama"), help="the ollama program (default: the one on PATH)")
parser.add_argument("--size", metavar="WIDTHxLAYERS", help="of the models, in place of each case's; 3072x32 for a GPU")
parser.add_argument("--model", type=Path, help="for `agents`: a GGUF of your own, with MTP heads if there is a GPU")
parser.add_argument("--scale", type=int, help="for `agents`: what lengths are divided by (default: 16, or 1 on a GPU)")
parser.add_argument("--slots", type=int, action="append", help="for `agents` (default: 1, then 2)")
parser.add_argument("--rounds", type=int, help="in place of each case's")
parser.add_argument("--without", action="append", default=[], metavar="PEER", help="leave out this peer")
options = parser.parse_args()

for name in CASES if "all" in options.cases else options.cases:
    print(f"\n## {name}: {CASES[name].__doc__}", flush=True)
    with tempfile.TemporaryDirectory(prefix="served-bench-") as scratch:
        CASES[name](Path(scratch), options)
