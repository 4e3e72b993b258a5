"""The process in which the daemon's analysis and alarm job run, so that a crash in a tokenizer takes only this down.

Each line on standard input is an order: `false` to analyse, or `true` to update the alarms as well. Each is answered
with a line: `null`, or what went wrong.
"""

import os
import sys
from pathlib import Path

import msgspec

from served import logs
from served.alarms.job import update_alarms
from served.analysis.analyser import Analyser
from served.errors import ServedError
from served.ledger.store import Ledger, explained


def main(state_dir: Path, distrusted_seq: int) -> None:
    logs.start()
    os.nice(10)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the tokenizer imports numpy, whose idle threads would spin
    with Ledger(state_dir) as ledger:
        analysis = Analyser(ledger, distrusted_seq=distrusted_seq)
        for line in sys.stdin.buffer:
            problem = None
            try:
                with explained(state_dir):
                    analysis.catch_up()
                    if msgspec.json.decode(line):
                        update_alarms(ledger)
            except ServedError as error:
                problem = str(error)
            print(msgspec.json.encode(problem).decode(), flush=True)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), int(sys.argv[2]))
    except ServedError as failure:
        print(msgspec.json.encode(str(failure)).decode(), flush=True)
