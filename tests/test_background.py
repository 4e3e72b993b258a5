"""Pruning, rebuilding, judging and notifying, while requests go on. None of them may be in a request's way."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from served.analysis import analyser, progress
from served.config.schema import Config, ModelConfig
from served.engine.launcher import Launcher
from served.engine.process import EngineCallError
from served.ledger import bodies, derived, samples
from served.ledger.prune import prune
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.ledger.verify import first_problem
from served.pool.loaded_model import Claim
from served.pool.pool import Pool
from served.reports.runs import selected_runs
from served.verdicts import requests
from served.weights.files import FileCache
from tests.support import models
from tests.support.daemon import SERVED, until
from tests.support.receiver import Receiver
from tests.support.shapes import Run, prose

LEAK = {"~/.claude/CLAUDE.md": "Leaked."}


def test_a_prune_beside_an_open_read_fails_no_request(scripted):
    daemon = scripted()
    for number in range(3):
        daemon.call(*Run(task=prose(5000, number)).request())
    with closing(sqlite3.connect(daemon.state / "ledger.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM facts").fetchall()
        statuses = [daemon.chat().status]
        with subprocess.Popen([SERVED, "prune", "--before", "0s", "-c", daemon.config]) as pruning:
            while pruning.poll() is None:
                statuses.append(daemon.chat().status)
    assert (pruning.returncode, set(statuses)) == (0, {200})
    daemon.cli("show", 2, "--body", expect=2)
    daemon.cli("verify")


def test_a_prune_keeps_only_a_references_text_and_changes_no_comparison(traffic):
    with_file = {"./AGENTS.md": prose(400)}
    traffic.firing(*(Run(tags=f"task=t{n}", files=with_file if n == 7 else {}).request() for n in range(1, 21)))
    assert prune(traffic.ledger, traffic.now, traffic.now) == 19
    assert [n for n in range(1, 21) if bodies.load(traffic.ledger, n)] == [1]
    edited = {"./AGENTS.md": prose(400) + " Thanks."}
    assert traffic.firing(Run(tags="task=t7", files=edited).request(), Run(tags="task=t8").request()) == []
    assert len(traffic.firing(Run(tags="task=t9", files=with_file).request())) == 1


def test_a_prune_shows_in_the_size_of_the_snapshots(serve):
    daemon = serve()
    daemon.call(*Run(base_tokens=900).request())
    until(lambda: daemon.metric("served_snapshot_bytes"))
    daemon.cli("prune", "--before", "0s")
    assert daemon.metric("served_snapshot_bytes") == 0


def test_the_rules_run_while_another_connection_can_write(traffic, monkeypatch):
    def writes(seen, config):
        with Ledger(traffic.ledger.state_dir, busy_seconds=0) as other, other.transaction():
            other.move_cursor("written", seen.id)
        return ()

    monkeypatch.setattr(requests, "of_opening", writes)
    traffic.firing(Run().request(), Run(files=LEAK).request())
    assert traffic.ledger.cursor_at("written") == 2


def test_the_recorder_goes_ahead_of_back_to_back_transactions(traffic):
    state_dir, order = traffic.ledger.state_dir, []

    def record():
        with Ledger(state_dir, urgent=True) as ledger, ledger.transaction():
            order.append("recorder")

    with ThreadPoolExecutor(1) as pool:
        with traffic.ledger.transaction():
            recording, inode = pool.submit(record), (state_dir / "writers.lock").stat().st_ino
            until(lambda: f":{inode} " in Path("/proc/locks").read_text())
        with traffic.ledger.transaction():
            order.append("background")
    recording.result()
    assert order == ["recorder", "background"]


@pytest.mark.parametrize("batch", [2000, 2], ids=["at once", "in batches"])
def test_during_a_rebuild_readers_see_the_old_state_and_new_requests_are_judged(traffic, monkeypatch, batch):
    def state():
        with Ledger(traffic.ledger.state_dir) as ledger:
            return selected_runs(ledger, Selection(), None), samples.everything(ledger)

    def pausing(*given, **keys):
        if threading.current_thread() is not threading.main_thread():
            halfway.set()
            assert go_on.wait(60)
        return split(*given, **keys)

    def rebuild():
        with Ledger(traffic.ledger.state_dir) as ledger:
            analyser.Analyser(ledger).rebuild()

    traffic.firing(Run().request(), Run(files=LEAK).request())
    before, split, halfway, go_on = state(), analyser.split, threading.Event(), threading.Event()
    monkeypatch.setattr(analyser, "split", pausing)
    monkeypatch.setattr(derived, "_BATCH", batch)
    with ThreadPoolExecutor(1) as pool:
        rebuilding = pool.submit(rebuild)
        try:
            assert halfway.wait(60)
            assert state() == before
            assert [alarm["runs"] for alarm in traffic.firing(Run(files=LEAK).request())] == [2]
            during = state()
            traffic.ledger.db.executescript("UPDATE requests SET kind = 'turn'; DELETE FROM runs WHERE id = 1")
        finally:
            go_on.set()
        rebuilding.result()
    assert (state(), progress.records_behind(traffic.ledger), first_problem(traffic.ledger)) == (during, 0, None)


def test_a_notification_stays_pending_while_the_webhook_hangs(scripted):
    with Receiver() as hook:
        hook.answering.clear()
        daemon = scripted(alarm={"webhook": hook.url, "every_seconds": 0.2})
        daemon.call(*Run(files=LEAK).request())
        until(lambda: hook.seen)
        assert daemon.metric("served_notifications_pending") == 1
        hook.answering.set()
        until(lambda: daemon.metric("served_notifications_pending") == 0)


def test_a_crash_of_the_analysis_process_fails_no_request_and_loses_no_verdict(scripted):
    daemon = scripted()
    daemon.call(*Run(tags="run=a").request())
    assert daemon.api("manifest/a")["verdict"] == "clean"
    (worker,) = daemon.children("served.worker")
    os.kill(worker, signal.SIGSTOP)
    assert daemon.call(*Run(tags="run=b", files=LEAK).request()).status == 200
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(daemon.api, "manifest/b")
        os.kill(worker, signal.SIGKILL)
        assert asked.result()["verdict"] == "tainted"
    assert (daemon.metric("served_requests_total"), worker in daemon.children("served.worker")) == (2, False)


def test_a_hung_engine_is_killed_its_request_fails_and_the_next_gets_a_new_one(tmp_path):
    async def nothing(_):
        return 1

    async def hang_and_recover():
        config = Config(models={"m": ModelConfig("m", path=str(models.model()), context=512, device="cpu")})
        pool = Pool(config, Launcher(FileCache(tmp_path), tmp_path / "run", tmp_path / "slots"), nothing, nothing)
        try:
            async with pool.lease("m", None, Claim()) as hung:
                await pool.kill_hung(60)
                assert hung.engine.process.alive
                hung.engine.process.send_signal(signal.SIGSTOP)
                waiting = asyncio.ensure_future(hung.engine.process.call("/completion", {"prompt": "x"}))
                await pool.kill_hung(0.2)
                with pytest.raises(EngineCallError):
                    await waiting
                assert await hung.engine.process.how_it_ended() == "the engine was killed by SIGKILL."
            async with pool.lease("m", None, Claim()) as fresh:
                assert (await fresh.engine.process.call("/completion", {"prompt": "x", "n_predict": 1}))["stop"]
        finally:
            await pool.close()

    asyncio.run(hang_and_recover())
