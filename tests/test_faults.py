"""A daemon under abuse, on loopback and for a bounded time. Opt in with scripts/test-faults.

The promise: a response that a client received whole is in the ledger, and one that was in flight is there as
interrupted. What cannot be recorded is refused.
"""

import contextlib
import http.client
import itertools
import os
import random
import resource
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conftest import hosted
from tests.support import models
from tests.support.daemon import Daemon, is_running, run_served, until
from tests.support.shapes import Run, prose

pytestmark = pytest.mark.faults
CHAT = "/v1/chat/completions"


def status_kb(pid, field):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0])


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))


@contextlib.contextmanager
def small_disk(path, megabytes):
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def fill(file):
    with contextlib.suppress(OSError), file.open("wb", buffering=0) as filler:
        while filler.write(bytes(1 << 16)):
            pass


def test_100_rounds_of_kill_9_under_load_lose_and_double_nothing(serve):
    daemon, dice, numbers = serve({"m": hosted(slots=2)}), random.Random(1), itertools.count()
    whole, begun, processes, answered = set(), set(), set(), threading.Event()

    def client(stop):
        while not stop.is_set():
            number = next(numbers)
            request = Run(base_tokens=400, tool_tokens=20 + number % 40, tags=f"n={number}").request(
                stream=number % 4 > 0, max_tokens=12
            )
            with (
                contextlib.suppress(OSError, http.client.HTTPException),
                contextlib.closing(daemon.send(*request)) as sent,
            ):
                response = sent.getresponse()
                begun.add(number)
                reply = response.read()
                if response.status == 200 and b'"timings"' in reply:
                    whole.add(number)
                    answered.set()

    for round_ in range(100):
        stop = threading.Event()
        answered.clear()
        with ThreadPoolExecutor(3) as pool:
            clients = [pool.submit(client, stop) for _ in range(3)]
            try:
                assert answered.wait(60)
                time.sleep(dice.uniform(0, 0.3))
                processes.update(daemon.children(""))
            finally:
                stop.set()
            if round_ % 2:
                daemon.stop(signal.SIGKILL)
            else:
                for child in daemon.children("" if round_ % 4 else "--ctx-size"):
                    os.kill(child, signal.SIGKILL)
        for finished in clients:
            finished.result()
        if round_ % 2:
            until(lambda: not any(map(is_running, processes)))
            daemon.start()
    daemon.stop()
    recorded = [(int(r["tags"]["n"]), r["outcome"]) for r in daemon.json("requests", "--limit", 0) if r["tags"]]
    outcomes = dict(recorded)
    print(len(recorded), "requests:", {name: list(outcomes.values()).count(name) for name in set(outcomes.values())})
    assert len(outcomes) == len(recorded)
    assert {outcomes.get(number) for number in whole} == {"ok"}
    assert begun <= outcomes.keys()
    assert {"interrupted", "failed"} <= set(outcomes.values()) <= {"ok", "interrupted", "failed", "cancelled"}
    assert daemon.json("verify")["intact"]
    assert not any(map(is_running, processes))


def test_a_full_disk_refuses_inference_until_there_is_room(tmp_path):
    with (
        small_disk(tmp_path / "disk", 8) as disk,
        Daemon(tmp_path, {"m": hosted()}, state_dir=disk / "state") as daemon,
    ):
        body = {
            "messages": [{"role": "user", "content": "Go."}],
            "max_tokens": 1500,
            "ignore_eos": True,
            "stream": True,
        }
        with contextlib.closing(daemon.send(CHAT, body)) as connection:
            response = connection.getresponse()
            fill(disk / "filler")
            assert daemon.chat(prose(20000)).status == 503
            cut = response.read()
        assert (b"cannot record" in cut, b'"finish_reason":"length"' in cut) == (True, False)
        refused = daemon.chat()
        assert (refused.status, "Free some disk space" in refused.json["error"]["message"]) == (503, True)
        assert (daemon.call("/health").status, daemon.metric("served_recording")) == (503, 0)
        (disk / "filler").unlink()
        until(lambda: daemon.chat().status == 200)
        assert [request["outcome"] for request in daemon.requests()] == ["failed", "ok"]
        assert daemon.json("verify")["intact"]
    assert "Traceback" not in daemon.log


def test_a_full_disk_under_a_snapshot_never_gives_a_wrong_answer(tmp_path):
    (tmp_path / "state").mkdir()
    with (
        small_disk(tmp_path / "state/snapshots", 1),
        Daemon(tmp_path, {"m": hosted(models.model(scale=1.0))}) as daemon,
    ):

        def text(directory, tags=""):
            request = Run(base_tokens=5000, directory=directory, tags=tags).request(temperature=0, max_tokens=32)
            return daemon.restart().call(*request).json["choices"][0]["message"]

        text("/work/a")
        assert text("/work/b") == text("/work/b", "cache=cold")
        assert list((tmp_path / "state/snapshots").iterdir()) == []
    assert "A snapshot was not kept" in daemon.log


def test_kill_9_in_the_middle_of_a_save_never_gives_a_wrong_answer(serve):
    daemon = serve({"m": hosted(models.model("attention", width=256, scale=1.0))})
    request = Run(base_tokens=5000).request(temperature=0, max_tokens=32)
    with contextlib.closing(daemon.send(*request)):
        deadline = time.monotonic() + 120
        while not os.listdir(daemon.state / "snapshots") and time.monotonic() < deadline:
            pass
        daemon.stop(signal.SIGKILL)
    assert [file.suffix for file in (daemon.state / "snapshots").iterdir()] == [".slot"]
    after, cold = daemon.start().call(*request), daemon.call(f"/t/cache=cold{CHAT}", *request[1:])
    assert (after.json["choices"], daemon.record(after)["cached_tokens"]) == (cold.json["choices"], 0)


def test_a_locked_ledger_refuses_inference_until_it_is_free(serve):
    daemon = serve()
    daemon.chat()
    with contextlib.closing(sqlite3.connect(daemon.state / "ledger.db", isolation_level=None)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        with ThreadPoolExecutor(10) as pool:
            answers = list(pool.map(lambda _: daemon.chat(), range(10)))
        assert {(answer.status, "holding a lock" in answer.json["error"]["message"]) for answer in answers} == {
            (503, True)
        }
    until(lambda: daemon.call("/health").status == 200)
    assert daemon.chat().status == 200
    assert [request["outcome"] for request in daemon.requests()] == ["ok", "ok"]


def test_a_deleted_damaged_or_newer_ledger_and_a_second_daemon_are_each_named(serve):
    daemon = serve()
    daemon.chat()
    ledger = daemon.state / "ledger.db"

    def refusal():
        return run_served("serve", "-c", daemon.config, expect=2).stderr.decode()

    assert "another served is using" in refusal()
    daemon.stop()
    good = ledger.read_bytes()
    ledger.write_bytes(good[:100] + bytes(len(good) - 100))
    assert "Restore it from a backup" in refusal()
    ledger.write_bytes(good[:60] + (99).to_bytes(4, "big") + good[64:])
    assert "written by a newer version" in refusal()
    ledger.write_bytes(good)
    assert daemon.start().chat().status == 200
    ledger.unlink()
    assert "was deleted or replaced" in daemon.chat().json["error"]["message"]


def test_the_alarm_job_goes_on_when_the_clock_steps_back(scripted, tmp_path):
    (offset := tmp_path / "offset").write_text("+0")
    library = next(Path("/usr/lib").rglob("libfaketimeMT.so.1"))
    faked = {"LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(offset), "FAKETIME_CACHE_DURATION": "1"}
    daemon = scripted(alarm={"every_seconds": 1}, env=faked | {"FAKETIME_DONT_FAKE_MONOTONIC": "1"})
    daemon.call(*Run().request())
    offset.write_text("-1d")
    until(lambda: "The clock stepped back" in daemon.log)
    record = daemon.record(daemon.call(*Run(files={"~/.claude/CLAUDE.md": "Leaked."}).request()))
    until(lambda: daemon.metric("served_alarm_firing", rule="jump") == 1)
    assert 0 < record["duration_seconds"] < 60
    assert daemon.json("verify")["intact"]


def test_200_streams_slow_readers_and_stalled_uploads_are_bounded(scripted):
    steps = [{"when": "flood", "say": "word " * 4_000_000}, {"pause": 3}]
    daemon = scripted({"steps": steps}, {"m": hosted(slots=256, warm_start=False)})
    daemon.chat()
    address, before = ("127.0.0.1", int(daemon.url.rpartition(":")[2])), descriptors(daemon)
    with contextlib.ExitStack() as stack:
        for number in range(100):
            stalled = stack.enter_context(socket.create_connection(address))
            head = f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 999999\r\n"
            stalled.sendall(head.encode() + (b"\r\n{" + b" " * 100000) * (number % 2))
        for _ in range(2):
            flood = {"messages": [{"role": "user", "content": "flood"}], "stream": True}
            stack.enter_context(contextlib.closing(daemon.send(CHAT, flood)))
        with ThreadPoolExecutor(200) as pool:
            answers = pool.map(
                lambda n: daemon.call(*Run(base_tokens=8000, task=str(n)).request(stream=True)), range(200)
            )
            until(lambda: daemon.model("m")["running"] > 150)
            at_peak = descriptors(daemon)
            assert all(answer.raw.endswith(b"[DONE]\n\n") for answer in answers)
        until(lambda: descriptors(daemon) <= before + 5 and not daemon.model("m")["running"], 150)
    peak_mb = status_kb(daemon.process.pid, "VmHWM") // 1024
    print(f"peak: {peak_mb} MB and {at_peak} descriptors, from {before}")
    assert at_peak < before + 2 * 302
    assert peak_mb < 400


def test_bodies_past_the_limits_are_refused_under_a_memory_cap(serve):
    daemon = serve()
    daemon.chat()
    cap = (status_kb(daemon.process.pid, "VmData") << 10) + (300 << 20)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (cap, cap))
    bodies = {
        "too many values": b"[" + b"[]," * 10_000_000,
        "too deep": b'{"a":' * 500_000,
        "many strings": b'["' + b'","' * 9_000_000,
    }
    bodies["many escapes"] = b'{"a":"' + b"\\" * 30_000_000
    for name, raw in bodies.items():
        started = time.monotonic()
        assert daemon.call(CHAT, raw).status in (400, 413)
        print(f"{name}: {len(raw) >> 20} MB refused in {time.monotonic() - started:.2f} s")
    with contextlib.closing(http.client.HTTPConnection(daemon.url.removeprefix("http://"))) as connection:
        connection.request("POST", CHAT, itertools.repeat(b" " * (1 << 20), 400))
        assert connection.getresponse().status == 413
    assert daemon.record(daemon.chat())["outcome"] == "ok"


def test_a_2_mb_prompt_500_tools_and_2000_messages_work(scripted, serve):
    def large(client):
        run = Run(client, tools=500, task=prose(400_000))
        for number in range(1000):
            run.turn(f"result {number}")
        return run.request()

    stand_in = scripted()
    for client in ("opencode", "claude-code", "codex"):
        record = stand_in.record(stand_in.call(*large(client)))
        assert (record["outcome"], record["body_bytes"] > 2e6, len(record["parts"]) > 2500) == ("ok", True, True)
    real, run = serve({"m": hosted(context=131072)}), Run(tools=500, tool_tokens=2)
    for number in range(1000):
        run.turn(str(number))
    record = real.record(real.call(*run.request(), timeout=600))
    assert (record["outcome"], sum(part["tokens"] for part in record["parts"])) == ("ok", record["prompt_tokens"])
