import contextlib
import gc
import json
import os

import pytest
from hypothesis import settings

from tests.support import cards, models
from tests.support import daemon as daemons
from tests.support.daemon import Daemon, scripted_engine
from tests.support.traffic import Traffic

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.register_profile("fuzz", max_examples=5000, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    daemons.forks = config.option.markexpr.startswith("not ")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_collection_finish():
    gc.freeze()


def hosted(path=None, **keys):
    """A model's table, with MTP if it is the usual hybrid. One thread each, since the tests run side by side."""
    engine_args = ["--threads", "1", *keys.pop("engine_args", ())]
    return {
        "path": path or models.model(temperature=0.35),
        "context": 8192,
        "device": "cpu",
        "slots": 1,
        "mtp": "auto" if path else "on",
        "engine_args": engine_args,
    } | keys


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch, tmp_path):
    for name in ("SERVED_CONFIG", "SERVED_URL", "SERVED_ADMIN_TOKEN", "SERVED_API_KEYS", "NOTIFY_SOCKET"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg-config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))


@pytest.fixture
def serve(tmp_path):
    """Starts a daemon, which must get through the test without a traceback."""
    started = []

    def start(tables=None, **settings):
        directory = tmp_path / f"daemon{len(started)}"
        daemon = Daemon(directory, {"m": hosted()} if tables is None else tables, **settings)
        started.append(daemon)
        return stack.enter_context(daemon)

    with contextlib.ExitStack() as stack:
        yield start
    for daemon in started:
        assert "Traceback" not in daemon.log, daemon.log


@pytest.fixture
def scripted(serve, tmp_path):
    """Starts a daemon on the stand-in engine, with this script."""

    def start(script=None, tables=None, **settings):
        (tmp_path / "daemon0").mkdir()
        write_script(tmp_path / "daemon0", script or {})
        return serve(tables, engine=scripted_engine(tmp_path), **settings)

    return start


@pytest.fixture
def two_cards(monkeypatch):
    cards.install(monkeypatch, cards.card(0), cards.card(1))


def write_script(directory, script):
    (directory / "script.tmp").write_text(json.dumps(script))
    (directory / "script.tmp").replace(directory / "script.json")


def journal(daemon, event=None):
    file = daemon.directory / "journal.jsonl"
    entries = map(json.loads, file.read_text().splitlines() if file.exists() else ())
    return [entry for entry in entries if event in (None, entry["event"])]


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One daemon on the real engine, with MTP, for tests that leave it as they found it."""
    with Daemon(tmp_path_factory.mktemp("shared"), {"m": hosted(mtp="on", slots=2)}) as daemon:
        yield daemon
    assert "Traceback" not in daemon.log, daemon.log


@pytest.fixture
def traffic(tmp_path, caplog):
    made = Traffic(tmp_path / "state")
    with made.ledger:
        yield made
    assert [record.message for record in caplog.get_records("call") if record.levelname == "ERROR"] == []
