"""What holds of verdicts for any traffic. Seeded, and with no daemon."""

import contextlib
import itertools
import json
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from served.analysis.analyser import Analyser
from served.ledger import findings, requests
from served.ledger.prune import prune
from served.ledger.selection import Selection
from served.records import ReplyText
from served.reports.check import check
from served.reports.compare import compare
from tests.support.shapes import Run, prose
from tests.support.traffic import Traffic

FEWER = settings(max_examples=settings().max_examples // 2)
TOOLS = [{"type": "function", "function": {"name": "bash", "description": "Runs a command."}}]
PLACES = ("system", "scaffold", "beside", "file", "setting", "later")
plans = st.fixed_dictionaries(
    {
        "task": st.integers(0, 4),
        "leak": st.sampled_from([None, None, None, *PLACES]),
        "turns": st.integers(0, 2),
        "title": st.booleans(),
    }
)
batches = st.lists(plans, min_size=2, max_size=7)
clients = st.sampled_from(["opencode", "with tools", "without tools"])


def requests_of(client, number, *, task, leak, turns, title, tagged=False, tokens=300):
    """Each with the reply that it gets."""
    notes = {place: f"\n{prose(tokens, 'notes')}\n" * (leak == place) for place in PLACES}
    file = notes["file"] and f"\nInstructions from: /home/me/.config/AGENTS.md\n{notes['file']}"
    said = f"{prose(60, 'before')}.{notes['scaffold']}\nThe task:\n{prose(30, task)}.{notes['beside']}"
    headers = (
        {"user-agent": "opencode/1", "x-session-id": f"s{number}"} if client == "opencode" else {"user-agent": "x"}
    )
    path = f"/t/n={number}{f',run=r{number},task=t{task}' * tagged}/v1/chat/completions"
    history, body = [{"role": "user", "content": said}], {"model": "m"} | ({"stop": ["x"]} if notes["setting"] else {})
    for turn in range(turns + 1):
        later = notes["later"] * (turn > 0)
        system = f"{prose(200)}.{notes['system']}{later}\n<env>\n  Working directory: /work\n</env>\n{file}"
        messages = [{"role": "system", "content": system}, *history]
        reply = prose(20, f"{number} {turn}")
        yield (path, body | {"messages": messages, "tools": TOOLS * (client != "without tools")}, headers), reply
        history = [*history, {"role": "assistant", "content": reply}, {"role": "user", "content": "Go on."}]
        if title and not turn:
            asked = [{"role": "system", "content": "You write titles."}, {"role": "user", "content": prose(30, task)}]
            yield (path, {"model": "m", "messages": asked}, headers), "A title"


@contextlib.contextmanager
def fresh():
    with tempfile.TemporaryDirectory() as directory, (traffic := Traffic(Path(directory))).ledger:
        traffic.ledger.run("PRAGMA synchronous = OFF")
        traffic.launch(vocabulary_sha256=None, tokenizer_path=None)
        yield traffic


def said(text):
    return ReplyText(reasoning="", text=text, tool_calls=())


def send_all(traffic, client, batch, **keys):
    for number, plan in enumerate(batch):
        for request, reply in requests_of(client, number, **keys | plan):
            traffic.send(request, said=said(reply))
    return traffic.verdicts()


def tainted_requests(traffic):
    traffic.firing()
    found = findings.since(traffic.ledger, 0)
    runs = {each.run for each in found if each.finding.effect == "taint"}
    return {record.request.id for run in runs for record in requests.records_of(traffic.ledger, run)}


@FEWER
@given(clients, batches, st.booleans(), st.lists(st.tuples(clients, st.integers(0, 6), plans), min_size=1, max_size=3))
def test_one_more_request_never_removes_a_leak_or_a_change(client, batch, tagged, more):
    with fresh() as traffic:
        send_all(traffic, client, batch, tagged=tagged)
        for other, number, plan in more:
            for request, reply in requests_of(other, number, tagged=tagged, **plan):
                before = tainted_requests(traffic)
                traffic.send(request, said=said(reply))
                assert before <= tainted_requests(traffic)


@FEWER
@given(clients, batches, plans, st.sampled_from(PLACES), st.lists(st.integers(1, 4000), min_size=2, max_size=2))
def test_a_larger_leak_fires_if_a_smaller_one_does(client, batch, last, place, sizes):
    fired = []
    for tokens in sorted(sizes):
        with fresh() as traffic:
            clean = [plan | {"leak": None} for plan in batch]
            fired.append(send_all(traffic, client, [*clean, last | {"leak": place}], tokens=tokens)[-1] == "tainted")
    assert fired == sorted(fired)


@FEWER
@given(clients, batches, st.booleans(), st.randoms(use_true_random=False))
def test_interleaving_the_jobs_timing_and_a_rebuild_change_no_verdict(client, batch, tagged, random):
    with fresh() as traffic:
        expected = send_all(traffic, client, batch, tagged=tagged)
    with fresh() as traffic:

        def steps(number):
            for request, reply in requests_of(client, number, tagged=tagged, **batch[number]):
                yield (sent := traffic.begin(request))
                yield traffic.end(sent, said=said(reply))

        waiting, started = list(map(steps, range(len(batch)))), []
        while waiting or started:  # runs start in the same order, and all else is shuffled
            if waiting and (not started or random.random() < 0.4):
                next(run := waiting.pop(0))
                started.append(run)
            elif next(run := random.choice(started), None) is None:
                started.remove(run)
            if random.random() < 0.2:
                traffic.firing()
        assert traffic.verdicts() == expected
        if random.random() < 0.5:
            prune(traffic.ledger, traffic.now, traffic.now)
        alarms = json.dumps(traffic.firing())
        Analyser(traffic.ledger).rebuild()
        assert traffic.verdicts() == expected
        assert json.dumps(traffic.firing()) == alarms


@FEWER
@given(clients, batches, st.booleans())
def test_check_and_compare_agree(client, batch, tagged):
    with fresh() as traffic:
        send_all(traffic, client, [batch[0] | {"leak": None}, *batch[1:]], tagged=tagged)
        traffic.end(traffic.begin(Run(tags=f"n={len(batch)}").request()), "cancelled")
        traffic.firing()
        for a, b in zip(itertools.repeat(0), range(1, len(batch) + 1)):
            sides = [Selection(tags={"n": str(number)}) for number in (a, b)]
            objections = [each for side in sides for each in check(traffic.ledger, side)]
            found = compare(traffic.ledger, sides)
            assert {run for each in objections for run in getattr(each, "tainted_runs", ())} == set(found.tainted)
            assert not (found.comparable and any(each.id is None for each in objections))
            assert found.differences or not found.tainted or found.not_checked
