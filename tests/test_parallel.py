"""Trials at once: slots, shared prefills, conversations that lose their slot, and models that take turns."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from served.pool.turns import Turn
from served.warm.costs import Meter, Transfers
from tests.conftest import hosted, journal, write_script
from tests.support import models
from tests.support.daemon import until
from tests.support.shapes import Run, prose

GB = 10**9


def test_automatic_slots_never_fail_a_load_that_fewer_survive_and_stay_as_they_were(scripted):
    daemon = scripted({"most_slots": 2}, {"m": hosted(slots="auto")})
    assert daemon.record(daemon.chat())["condition"]["slots"] == 2
    write_script(daemon.directory, {})
    assert daemon.restart().record(daemon.chat())["condition"]["slots"] == 2
    assert len(journal(daemon, "start")) == 4


def test_one_kill_during_a_load_costs_no_slot(scripted):
    daemon = scripted({"killed_once": True}, {"m": hosted(slots="auto")})
    assert (daemon.record(daemon.chat())["condition"]["slots"], len(journal(daemon, "start"))) == (4, 2)
    assert not (daemon.state / "slots").exists()


def test_a_deleted_folder_of_snapshots_is_made_again(serve):
    daemon = serve()
    assert daemon.chat().status == 200
    shutil.rmtree(daemon.state / "snapshots")
    daemon.cli("unload")
    assert daemon.chat().status == 200
    shutil.rmtree(daemon.state / "snapshots")
    assert daemon.call(*Run(base_tokens=2000).request()).status == 200
    until(lambda: list((daemon.state / "snapshots").glob("*.json")))


def test_unload_lets_a_reply_end_and_then_frees_the_engine(scripted):
    daemon = scripted({"steps": [{"times": 1, "delay": 1}]}, {"a": hosted(), "b": hosted()}, max_loaded=2)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(daemon.chat)
        until(lambda: daemon.model("a")["running"])
        assert (daemon.cli("unload", "b"), daemon.cli("unload", "a")) == ("b was not loaded.\n", "Unloaded a.\n")
        assert (reply.result().status, daemon.model("a")["state"]) == (200, "unloaded")
    daemon.cli("unload", "c", expect=2)
    assert (daemon.cli("load", "b"), daemon.model("b")["state"]) == ("Loaded b.\n", "loaded")
    assert daemon.chat().status == 200
    until(lambda: daemon.metric("served_model_loads_total", reason="unload") == 1)


def test_a_save_or_restore_happens_only_where_it_gains():
    disk = Transfers(Meter(1.5 * GB, 1), Meter(2 * GB, 1))
    assert disk.restore_gain(15 * GB, 0.1) < 0 < disk.restore_gain(2 * GB, 12)
    assert disk.restore_gain(2 * GB, 6.25) == pytest.approx(5.25)
    assert disk.save_gain(2 * GB, 12, 0.1) < 0 < disk.save_gain(2 * GB, 12, 0.5)
    assert Transfers(Meter(1.5 * GB, 1), Meter(0.1 * GB, 1)).save_gain(2 * GB, 12, 100) < 0
    meter = Meter(250e6, 0.25)
    meter.add(1e6, 0.05)  # mostly the call's own time
    assert meter.rate > 0.8 * GB
    meter.add(4 * GB, 40)
    assert meter.rate < 0.11 * GB


@pytest.mark.parametrize(
    ("kind", "slots", "has_system"), [("hybrid", 1, True), ("hybrid", 3, False), ("attention", 2, True)]
)
def test_trials_share_one_prefill_and_a_conversation_that_lost_its_slot_comes_back(serve, kind, slots, has_system):
    daemon, preamble = serve({"m": hosted(models.model(kind, width=256), slots=slots)}), prose(1200)

    def trial(number):
        task = prose(50, number)
        opening = [("system", preamble), ("user", task)] if has_system else [("user", f"{preamble}\n{task}")]
        usages = []
        for turn in range(3):
            messages = [{"role": role, "content": text} for role, text in opening]
            usages.append(daemon.chat(messages=messages, max_tokens=1).json["usage"])
            opening += [("assistant", "Go on."), ("user", prose(150, f"{number} {turn}"))]
        return usages

    with ThreadPoolExecutor(4) as pool:
        trials = list(pool.map(trial, range(4)))
    computed = sum(u["prompt_tokens"] - u["prompt_tokens_details"]["cached_tokens"] for t in trials for u in t)
    assert computed < 1.1 * (sum(t[-1]["prompt_tokens"] for t in trials) - 3 * 1200)


def test_a_turn_lasts_twenty_swaps_within_the_bound_and_a_long_reply_leaves_no_slot_idle():
    turn = Turn(ready_at=0, swap_seconds=3, wanted_at=10, max_wait_seconds=120)
    assert (turn.end, turn.idle_until(20), turn.idle_until(58)) == (60, 26, 60)
    assert [turn.admits(*case) for case in ((59, []), (61, []), (61, [50]), (70, [65]), (131, [50]))] == [
        *(True, False, True, False, False)
    ]
    assert (turn._replace(swap_seconds=60).end, turn._replace(wanted_at=900).end) == (130, 900)


def test_a_model_stays_through_its_trials_pauses(scripted):
    daemon = scripted({"load_seconds": 1}, {"m": hosted(), "b": hosted()})

    def trial(model):
        for _ in range(5):
            assert daemon.chat(model=model).status == 200
            time.sleep(0.05)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(trial, "m")
        until(lambda: journal(daemon, "start"))
        trial("b")
        first.result()
    assert "".join(entry["model"] for entry in journal(daemon, "request")) == "mmmmmbbbbb"


def test_lookup_drafts_from_the_conversation_changes_no_greedy_word_and_proves_no_mtp(serve):
    path = models.model(scale=1.0)
    tables = {"plain": {"mtp": "off"}, "lookup": {"mtp": "off", "lookup": True}, "both": {"mtp": "on", "lookup": True}}
    daemon = serve({name: hosted(path, **keys) for name, keys in tables.items()})
    line = "one two three four five six seven eight nine ten eleven twelve. "
    forced = {"grammar": f'root ::= "{line}"+', "temperature": 0, "max_tokens": 96}
    texts, records = set(), []
    for name in tables:
        texts.add(
            daemon.chat(line * 4, model=name, temperature=0, max_tokens=48).json["choices"][0]["message"]["content"]
        )
        records.append(daemon.record(daemon.chat(line * 4, model=name, **forced)))
    assert len(texts) == 1
    assert [(r["condition"]["mtp"], r["condition"]["lookup"], r["draft_tokens"] > 0) for r in records] == [
        *((False, None, False), (False, True, True), (True, True, True))
    ]


def test_on_the_cpu_the_defaults_are_four_slots_and_no_mtp(serve):
    daemon = serve({"m": {"path": models.model(), "device": "cpu", "context": 1024}})
    condition = daemon.record(daemon.chat())["condition"]
    assert (condition["slots"], condition["context"], condition["mtp"]) == (4, 1024, False)
    assert condition["mtp_note"] == 'on the CPU it needs mtp = "on"'


def test_a_turn_goes_to_its_own_slot_although_its_thinking_setting_is_repaired(serve):
    daemon, messages = serve({"m": hosted(slots=3)}), [{"role": "user", "content": prose(100)}]
    for turn in range(3):
        record = daemon.record(daemon.chat(messages=messages, thinking={"type": "disabled"}))
        assert (bool(record["repairs"]), record["cached_tokens"] > 90 * turn) == (True, turn > 0)
        messages += [{"role": "assistant", "content": "Go on."}, {"role": "user", "content": prose(100, turn)}]
