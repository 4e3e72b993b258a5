"""Snapshots on the real engine. One may save time, and may never change an answer."""

import asyncio
import os
import shutil
import signal
from types import SimpleNamespace

import pytest

from served.config.schema import Config, ModelConfig
from served.engine.launcher import Launcher
from served.warm import snapshots
from served.warm.prompt_key import CachedPrefix
from served.weights.files import FileCache
from tests.conftest import hosted
from tests.support import models
from tests.support.daemon import until
from tests.support.shapes import CLIENTS, Run

GREEDY = {"temperature": 0, "max_tokens": 32}


def attentive(kind, **options):
    """Its blocks count for enough that a wrong state would change its words."""
    return models.model(kind, scale=1.0, **options)


def ask(daemon, run):
    answer = daemon.call(*run.request(**GREEDY))
    record = daemon.record(answer)
    assert answer.json["usage"]["prompt_tokens_details"]["cached_tokens"] == record["cached_tokens"]
    assert answer.json["timings"]["cache_n"] == record["cached_tokens"]
    return answer.json["choices"][0]["message"]["content"], record


def in_directory(name, **keys):
    return Run(base_tokens=900, directory=f"/work/{name}", **keys)


def slot_files(daemon):
    return sorted((daemon.state / "snapshots").glob("*.slot"), key=os.path.getmtime)


@pytest.mark.parametrize(
    ("kind", "mtp"), [("attention", "off"), ("hybrid", "off"), ("hybrid", "on"), ("window", "off"), ("experts", "off")]
)
def test_greedy_output_after_a_restore_equals_a_cold_runs(serve, kind, mtp):
    daemon, live = serve({"m": hosted(attentive(kind), mtp=mtp)}), in_directory("a")
    _, first = ask(daemon, live)
    assert (first["cached_tokens"], first["cache_source"]) == (0, None)
    ask(daemon, live.turn("result " * 400))
    daemon.restart()
    warm = [ask(daemon, run) for run in (in_directory("b"), live.turn())]
    assert [record["cache_source"] for _, record in warm] == ["snapshot", "snapshot"]
    assert (warm[1][1]["cached_tokens"] > first["prompt_tokens"] + 400, warm[0][1]["cached_tokens"] > 1100) == (
        True,
        True,
    )
    cold = [ask(daemon, Run(**vars(run) | {"extra": {"cache_prompt": False}})) for run in (in_directory("b"), live)]
    assert [record["cached_tokens"] for _, record in cold] == [0, 0]
    assert [text for text, _ in warm] == [text for text, _ in cold]
    assert warm[0][0] != ask(daemon, Run(base_tokens=5))[0]
    assert daemon.metric("served_requests_total") == 7


@pytest.mark.parametrize("client", CLIENTS)
def test_the_second_run_of_each_client_starts_warm_in_a_new_directory_and_cold_when_tagged(shared, client):
    sizes = {"tool_tokens": 61 + CLIENTS.index(client), "tags": "profile=warm"}

    def record(name, **keys):
        return shared.record(shared.call(*in_directory(name, client=client, **sizes | keys).request(stream=True)))

    assert record("a")["cached_tokens"] < 100
    second = record("b", task="Another task.")
    assert second["cached_tokens"] > (600 if client == "claude-code" else 1100)
    assert record("c", tags="cache=cold")["cached_tokens"] == 0


def test_a_fork_that_cannot_be_foreseen_is_learned_by_the_third_run(shared):
    def cached(number):
        system = f"{in_directory('')._base()}\nTicket {number}.\n{'Mind the rules. ' * 200}"
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "Go."}]
        return shared.record(shared.chat(messages=messages, tags="profile=learning"))["cached_tokens"]

    assert [cached(number) > 880 for number in range(4)] == [False, False, True, True]


def test_a_conversation_survives_a_swap_and_a_restore_for_another_run(serve):
    daemon, run = serve({"m": hosted(), "b": hosted(models.model("attention"))}), in_directory("a")
    daemon.call(*Run("pi", base_tokens=600).request())
    before = ask(daemon, run.turn("result " * 400))[1]
    daemon.chat(model="b")
    after = ask(daemon, run.turn("result " * 400))[1]
    assert (after["cache_source"], after["cached_tokens"] >= before["prompt_tokens"] - 8) == ("snapshot", True)
    assert (
        daemon.record(daemon.call(*Run("pi", base_tokens=600, directory="/new").request()))["cache_source"]
        == "snapshot"
    )
    again = ask(daemon, run.turn())[1]
    assert again["cached_tokens"] >= after["prompt_tokens"] - 8


def test_a_bad_snapshot_costs_a_cold_prefill_and_nothing_else(serve, tmp_path):
    shutil.copy(attentive("hybrid"), weights := tmp_path / "m.gguf")
    daemon = serve({"m": hosted(weights)})

    def same_as_cold(name):
        text, record = ask(daemon.start(), in_directory(name))
        assert record["cached_tokens"] == 0
        assert text == ask(daemon, in_directory(name, tags="cache=cold"))[0]
        daemon.stop()

    def flip_a_bit(file):
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 64
        file.write_bytes(data)

    def as_after_a_kill_during_a_save(file):
        file.with_name(f"{file.name}.json").unlink()
        file.write_bytes(file.read_bytes()[:5000])

    ask(daemon, in_directory("a"))
    until(lambda: daemon.metric("served_snapshot_bytes"))
    daemon.stop(signal.SIGKILL)
    for damage in (flip_a_bit, as_after_a_kill_during_a_save):
        preamble, *conversations = slot_files(daemon)
        for file in conversations:
            file.with_name(f"{file.name}.json").unlink()
        damage(preamble)
        same_as_cold(damage.__name__)
        assert not preamble.exists()
    shutil.copy(attentive("hybrid", seed=1), weights)
    same_as_cold("other-weights")
    assert daemon.json("prune", "--before", "0s")["snapshots"] >= 2
    assert slot_files(daemon) == []


def test_a_save_that_the_disk_cannot_hold_fails_no_request(serve):
    daemon = serve({"m": hosted(attentive("hybrid"))})
    daemon.chat()
    (daemon.state / "snapshots").rmdir()
    (daemon.state / "snapshots").symlink_to("nowhere")  # the write fails; scripts/test-faults fills a real disk
    text, _ = ask(daemon, in_directory("a"))
    assert text == ask(daemon, in_directory("a", tags="cache=cold"))[0]
    assert "A snapshot was not kept" in daemon.log


def test_the_least_recently_used_go_first_and_the_ledger_keeps_its_room(tmp_path, monkeypatch):
    store = snapshots.Snapshots(tmp_path, 250)
    store.directory.mkdir()

    def add(name, size_bytes=100):
        (store.directory / name).write_bytes(b"x" * size_bytes)
        store.add(snapshot := store.seal(snapshots.Snapshot(name, "key", CachedPrefix(), True, 10, size_bytes, 0, 100)))
        return snapshot

    oldest = add("a")
    add("b")
    store.touch(oldest)
    add("c")
    add("too-large", 300)
    assert sorted(file.name for file in store.directory.iterdir()) == ["a", "a.json", "c", "c.json"]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=snapshots.LEDGER_RESERVE_BYTES - 1000))
    assert not store.trim(100)
    store.trim()
    assert list(store.directory.iterdir()) == []


def test_a_second_task_in_one_directory_resumes_where_the_stock_engine_would_even_after_a_long_run(serve):
    daemon = serve({"warm": hosted(), "stock": hosted(warm_start=False)}, max_loaded=2)

    def cached(model):
        counts = []
        for task, turns in (("One.", 1), ("Two.", 24), ("Three.", 1), ("Four.", 1)):
            run = Run("claude-code", model=model, task=task, base_tokens=900)
            for _ in range(turns):
                counts.append(daemon.call(*run.request(max_tokens=1)).json["usage"]["cache_read_input_tokens"])
                run.turn()
        return counts

    warm, stock = cached("warm"), cached("stock")
    assert stock[1] > 1000
    assert [(step, a, b) for step, (a, b) in enumerate(zip(warm, stock, strict=True)) if a < b] == []


@pytest.mark.parametrize(
    ("kind", "arguments", "expected"),
    [("attention", (), False), ("headless", (), True), ("window", (), True), ("window", ("--swa-full",), False)],
)
def test_the_engine_says_whether_it_resumes_only_from_checkpoints(tmp_path, kind, arguments, expected):
    async def load():
        model = ModelConfig("m", path=str(models.model(kind)), device="cpu", context=1024, engine_args=arguments)
        engine = await Launcher(FileCache(tmp_path), tmp_path / "run", tmp_path).launch(model, Config())
        await engine.process.stop()
        return engine.checkpointed, engine.process.log.window

    assert asyncio.run(load()) == (expected, 128 if kind == "window" else 0)
