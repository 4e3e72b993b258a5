"""Conversations that wait for a slot: what they cost in RAM and on the disk, and which stay warm past the budget."""

import contextlib
import os
from pathlib import Path

import pytest

from tests.conftest import hosted
from tests.support import models
from tests.support.daemon import until
from tests.support.shapes import prose

PREAMBLE = prose(600)


class Trial:
    def __init__(self, daemon, name, model="m"):
        self.daemon, self.name, self.model, self.length = daemon, name, model, 0
        self.messages = [{"role": "system", "content": PREAMBLE}, {"role": "user", "content": prose(400, name)}]

    def turn(self):
        """Whether all of its last prompt was reused, but for a few tokens."""
        usage = self.daemon.chat(messages=self.messages, model=self.model, max_tokens=1).json["usage"]
        is_warm, self.length = (
            usage["prompt_tokens_details"]["cached_tokens"] > self.length - 8 > 0,
            usage["prompt_tokens"],
        )
        said = prose(20, f"{self.name} {len(self.messages)}")
        self.messages = [*self.messages, {"role": "assistant", "content": "Go on."}, {"role": "user", "content": said}]
        return is_warm


def files_in_ram(daemon):
    sizes = []
    for link in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            sizes += [link.stat().st_size] if "memfd:snapshot" in os.readlink(link) else []
    return sizes


def test_turns_write_nothing_to_the_disk_and_a_snapshot_does_not_grow_with_them(serve):
    daemon = serve({"m": hosted(models.model(width=256))})
    trials = [Trial(daemon, name) for name in "ab"]
    for trial in trials * 2:
        trial.turn()
    written, early = daemon.metric("served_snapshot_written_bytes_total"), daemon.metric("served_snapshot_ram_bytes")
    assert all(trial.turn() for trial in trials * 8)
    assert daemon.metric("served_snapshot_written_bytes_total") == written > 0
    assert daemon.metric("served_snapshot_ram_bytes") < 1.2 * early
    assert daemon.metric("served_snapshot_ram_written_bytes_total") > 12 * early
    until(lambda: len(files_in_ram(daemon)) == 2)  # the one that waits, and one to write the next into
    daemon.restart()
    assert all(trial.turn() for trial in trials)


def test_past_the_budget_the_same_trials_stay_warm_and_those_that_have_ended_give_way(serve):
    daemon = serve({"m": hosted(models.model("attention"))}, snapshot_ram_gb=0.003)  # room for two of 1.2 MB
    trials = [Trial(daemon, name) for name in "abcde"]
    rounds = [[trial.turn() for trial in trials] for _ in range(4)]
    assert rounds[1:] == [[True, True, False, False, False]] * 3
    assert sum(files_in_ram(daemon)) <= 3e6
    assert [[trial.turn() for trial in trials[3:]] for _ in range(4)][-1] == [True, True]


@pytest.mark.parametrize("budget", [0.0001, 0.002, 1])
def test_a_swap_loses_no_conversation_and_uses_the_disk_only_past_the_budget(serve, budget):
    tables = {"m": hosted(models.model("attention")), "b": hosted(models.model("attention"), context=4096)}
    daemon = serve(tables, snapshot_ram_gb=budget)
    trials = [Trial(daemon, name, name) for name in tables]
    assert [trial.turn() for trial in trials * 2] == [False, False, True, True]
    before = daemon.metric("served_snapshot_written_bytes_total")
    assert all(trial.turn() for trial in trials)
    assert (daemon.metric("served_snapshot_written_bytes_total") > before) == (budget < 1)


def test_a_client_that_rewrites_its_last_message_resumes_there_and_saves_nothing(serve):
    daemon = serve()
    (trial := Trial(daemon, "a")).turn()
    for turn in range(4):
        reminded = [*trial.messages[:-1], {"role": "user", "content": f"Reminder {turn}. {prose(700, turn)}"}]
        usage = daemon.chat(messages=reminded, max_tokens=1).json["usage"]
        assert usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"] < 800
        trial.messages += [{"role": "assistant", "content": "Go on."}, {"role": "user", "content": "More."}]
    assert daemon.metric("served_snapshot_ram_written_bytes_total") == 0


def test_a_cold_request_and_a_refused_one_cost_a_waiting_conversation_nothing(serve):
    daemon = serve()
    (trial := Trial(daemon, "a")).turn()
    assert daemon.chat(tags="cache=cold").status == 200
    assert trial.turn()
    assert daemon.chat(messages=[*trial.messages[:-1], {"role": "user", "content": prose(9000)}]).status == 400
    assert trial.turn()


def test_a_request_that_leaves_during_a_shared_prefill_has_its_counts(serve):
    daemon = serve({"m": hosted(models.model(width=512, layers=12), slots=2, context=32768)})
    messages = [{"role": "system", "content": prose(30000)}, {"role": "user", "content": "Go."}]
    daemon.chat()
    with contextlib.ExitStack() as stack:
        for count in (1, 2):
            stack.enter_context(contextlib.closing(daemon.send("/v1/chat/completions", {"messages": messages})))
            until(lambda count=count: daemon.model("m")["running"] == count)
    until(lambda: [record["outcome"] for record in daemon.requests()] == ["ok", "cancelled", "cancelled"])
    counts = [[record[f"{kind}_tokens"] for kind in ("prompt", "cached", "output")] for record in daemon.requests()[1:]]
    assert [each[1:] for each in counts] == [[0, 0], [0, 0]]
    assert max(each[0] for each in counts) < 30000
