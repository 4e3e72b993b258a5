"""A benchmark's day in a ledger: 13 series, of which 12 leak, and one with over 400 runs."""

import json
import time

from served.records import Counts
from tests.support.shapes import Run, prose
from tests.support.traffic import Traffic

LONG_MODEL = "Qwen3.5-27B-Instruct-UD-Q4_K_XL-with-MTP-heads-and-a-context-of-131072-tokens"
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b></pre><script>document.title=1</script>'
LEAK = {"~/.claude/CLAUDE.md": prose(300, "leak")}


def tokens_of(run):
    """About what the engine would count: each word is a token, and each tool's schema a few more."""
    return json.dumps(run.request()[1]).count(" ") + 400


def write_day(state_dir):
    traffic = Traffic(state_dir, now=time.time() - 86400)

    def send(run, outcome="ok", cached=0):
        traffic.now += 45
        return traffic.send(run.request(), outcome, prompt=tokens_of(run), cached=cached, queue_seconds=0.2)

    def a_run(number, client="opencode", model="m", leak=(), tags="", **keys):
        files = {"./AGENTS.md": prose((600, 20)[number % 2], number % 2)} | dict(leak)
        tags = f"task=t{number % 2},batch=b{number // 180}{tags}"
        return Run(client, model=model, files=files, tags=tags, base_tokens=900, **keys)

    for number in range(420):
        if number in (250, 251):  # one that fails, and one whose alarm resolves
            send(a_run(number, leak=LEAK if number % 2 else ()), "ok" if number % 2 else "failed")
        else:
            send(a_run(number, leak=LEAK if number > 388 else ()))
    for index in range(12):
        client, model = ("opencode", "claude-code", "pi")[index % 3], (LONG_MODEL, "b", "c", "d")[index // 3]
        leak = {"~/.claude/<i>x</i>.md": MARKUP} if index == 1 else LEAK
        for number in range(400, 404):
            send(a_run(number, client, model, leak if number == 403 and index else (), f",profile=p{index}"))
    long = a_run(0, tags=",run=%3Cb%3Er%2F2%3F,profile=p0", model=LONG_MODEL)
    for turn in range(30):
        if turn == 12:
            traffic.end(traffic.begin(long.compaction()), counts=Counts(prompt_tokens=9000, output_tokens=400))
            long = long.after_compaction()
        before = tokens_of(long)
        send(long.turn(prose(700, turn)) if turn else long, cached=before if turn not in (0, 12, 20) else 0)
    traffic.firing()
    return traffic
