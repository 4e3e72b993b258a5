"""Verifying, pruning, rebuilding, exporting and importing."""

import csv
import hashlib
import io
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import zstandard
from msgspec.structs import replace

from served.alarms.job import update_alarms
from served.analysis import analyser, progress
from served.errors import LedgerError
from served.ledger import bodies, facts, samples
from served.ledger.prune import prune
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.ledger.verify import first_problem
from served.records import Arrival, Launch
from served.reports.runs import selected_runs
from tests.support import models
from tests.support.daemon import run_served
from tests.support.shapes import CLIENTS, Run, prose
from tests.support.traffic import Traffic


def some_runs(traffic):
    for client in CLIENTS:
        for files in ({}, {"~/.claude/CLAUDE.md": "Leaked."}):
            run = Run(client, files=files, task=f"Task {len(files)}")
            traffic.send(run.request(), prompt=900, cached=0)
            traffic.send(run.turn(f"PRIVATE {prose(300, run.session)}").request(), prompt=1300, cached=0)
    return traffic.firing()


def everything(traffic):
    ledger = traffic.analyse()
    update_alarms(ledger)
    return (
        [traffic.show(n) for n in Selection().requests(ledger)],
        selected_runs(ledger, Selection(), None),
        samples.everything(ledger),
    )


def test_a_prune_drops_old_text_and_a_rebuild_loses_nothing(traffic):
    fired, before = some_runs(traffic), everything(traffic)
    assert prune(traffic.ledger, traffic.now, traffic.now) == 10
    assert not any(
        b"PRIVATE" in zstandard.decompress(data) for data in traffic.ledger.column("SELECT data FROM pieces")
    )
    assert first_problem(traffic.ledger) is None
    assert "Rebuilt 16 requests" in traffic.cli("rebuild")
    assert everything(traffic) == before
    assert traffic.firing() == fired
    traffic.cli("show", 2, "--body", expect=2)
    assert "(the text has been pruned)" in traffic.cli("diff", 2, 4)


def test_a_better_splitter_does_not_look_like_drift(traffic, monkeypatch):
    traffic.firing(Run().request())
    real = analyser.split
    monkeypatch.setattr(progress, "VERSION", progress.VERSION + 1)
    monkeypatch.setattr(
        analyser, "split", lambda *given, **keys: [s._replace(kind="instructions") for s in real(*given, **keys)]
    )
    assert traffic.firing(Run().request()) == []
    assert {part["kind"] for part in traffic.show(1)["parts"]} == {"instructions"}


def test_a_cut_tail_and_a_rewritten_chain_are_found_with_a_head_from_the_log(scripted):
    daemon = scripted()
    daemon.chat()
    daemon.stop()
    head = daemon.log.rpartition("Ledger head: ")[2].strip()
    assert daemon.json("verify", "--head", head)["head"] == head
    with Ledger(daemon.state) as ledger:
        ledger.db.executescript(
            "DELETE FROM facts WHERE seq = 3; DELETE FROM replies; DELETE FROM cursors;INSERT INTO in_flight VALUES (1)"
        )
        assert "record 3 was removed" in daemon.cli("verify", "--head", head, expect=1)
        facts.close_interrupted(ledger, 0)
    daemon.cli("verify")
    assert "was rewritten" in daemon.cli("verify", "--head", head, expect=1)


def test_a_backup_is_whole_and_private_and_going_back_to_it_shows_in_the_log_after_a_restart(scripted, tmp_path):
    daemon, copy = scripted(), tmp_path / "backup/ledger.db"
    for requests in (1, 2):
        daemon.chat()
        daemon.cli("backup", copy.parent)
        assert copy.stat().st_mode & 0o777 == 0o600
        assert len(json.loads(run_served("requests", "--json", "--state-dir", copy.parent).stdout)) == requests
    run_served("verify", "--state-dir", copy.parent)
    daemon.cli("backup", daemon.state, expect=2)
    daemon.chat()
    daemon.stop()
    earlier = daemon.log
    run_served(
        "verify", "--log", "-", "-c", daemon.config, input=f"{earlier}a file: Ledger head: 99:{'0' * 64}\n".encode()
    )
    run_served("verify", "--log", "-", "-c", daemon.config, input=b"", expect=2)
    copy.replace(daemon.state / "ledger.db")
    daemon.start()
    daemon.stop()
    done = run_served("verify", "--log", "-", "-c", daemon.config, input=(earlier + daemon.log).encode(), expect=1)
    assert re.search(rb"record [67] was", done.stdout)  # the log may have a head from the middle of the lost request


def test_one_damaged_record_does_not_stop_the_later_ones(traffic, caplog):
    for number in range(3):
        traffic.send(Run(tags=f"run=r{number}").request())
    traffic.ledger.run("UPDATE bodies SET pieces = x'00' WHERE request = 1")
    traffic.ledger.run("UPDATE facts SET data = '{' WHERE type = 'arrival' AND subject = 2")
    assert traffic.firing() == []
    assert [(run["id"], run["preamble_tokens"] is None) for run in traffic.json("runs")] == [
        ("r0", True),
        ("r2", False),
    ]
    assert "record 1 (the arrival of request 1): its body is damaged" in traffic.cli("verify", expect=1)
    caplog.clear()


def test_a_ledger_from_a_newer_version_is_left_alone(traffic):
    traffic.ledger.run("PRAGMA user_version = 999")
    with pytest.raises(LedgerError, match="upgrade served"):
        Ledger(traffic.ledger.state_dir, create=True)


def test_selections_and_limits_give_the_newest_oldest_first(traffic):
    for number in range(6):
        traffic.send(Run(model="ab"[number % 2], tags=f"x={number // 3},y=1").request())
    traffic.now -= 1000  # the clock steps back
    traffic.send(Run(tags="x=0").request())
    traffic.analyse()

    def chosen(text, limit=None):
        return Selection.parse(text, traffic.now).requests(traffic.ledger, limit)

    assert (chosen("", 3), chosen("x=0"), chosen("x=1,y=1,model=b"), chosen("until=1d")) == (
        [4, 5, 6],
        [7, 1, 2, 3],
        [4, 6],
        [],
    )
    assert chosen("run=run-2") == [2]
    assert first_problem(traffic.ledger) is None


def test_export_keeps_a_clients_text_from_becoming_a_formula(traffic):
    traffic.send(Run(tags="run=%3Dcmd()%2C1").request(), prompt=7)
    traffic.send(Run(model="other").request())
    (row,) = csv.DictReader(io.StringIO(traffic.cli("export", "--format", "csv", "--model", "m")))
    assert (row["run"], row["prompt_tokens"], row["cached_tokens"]) == ("'=cmd(),1", "7", "")
    assert [json.loads(line) for line in traffic.cli("export").splitlines()] == traffic.json("requests")


def test_importing_twice_is_the_same_as_once_and_sets_no_reference(traffic, tmp_path):
    def message(number, session, **more):
        tokens = {"input": 100, "output": 5, "reasoning": 2, "cache": {"read": 20, "write": 0}}
        times = {"created": 1_700_000_000_000 + number, "completed": 1_700_000_002_000}
        return (
            number,
            session,
            number,
            json.dumps({"role": "assistant", "modelID": "m", "tokens": tokens, "time": times} | more),
        )

    with closing(sqlite3.connect(database := tmp_path / "open code?.db")) as source, source:
        source.executescript(
            "CREATE TABLE session (id, parent_id, version);"
            "CREATE TABLE message (id TEXT, session_id, time_created, data);"
            "INSERT INTO session VALUES ('s', NULL, '1.2'), ('child', 's', '1.2');"
            "INSERT INTO message VALUES (9, 's', 9, '{')"
        )
        rows = [
            message(0, "s", role="user"),
            message(1, "s"),
            message(2, "child"),
            message(3, "s", tokens={"input": 0}),
        ]
        source.executemany("INSERT INTO message VALUES (?, ?, ?, ?)", rows)
    traffic.send(Run().request())
    assert traffic.json("import", database) == {"imported": 3, "already_known": 0, "unreadable": 1}
    once = traffic.json("requests")
    assert traffic.json("import", database)["imported"] == 0
    assert traffic.json("requests") == once
    assert [(r["source"], r["kind"], r["prompt_tokens"], r["output_tokens"]) for r in once[:3]] == [
        ("import", "first", 120, 7),
        ("import", "subagent", 120, 7),
        ("import", "turn", None, None),
    ]
    assert traffic.firing(Run().request()) == []
    assert bodies.load(traffic.ledger, once[0]["id"]) is None


def test_an_import_reads_opencode_2_and_takes_a_migrated_message_once(traffic, tmp_path):
    def data(**more):
        return json.dumps({"time": {"created": 1_700_000_000_000, "completed": 1_700_000_001_000}} | more)

    new = data(model={"id": "m"}, tokens={"input": 70, "output": 3, "cache": {"read": 30}})
    with closing(sqlite3.connect(database := tmp_path / "opencode.db")) as source, source:
        source.executescript(
            "CREATE TABLE session (id, parent_id, version); CREATE TABLE message (id, session_id, time_created, data);"
            "CREATE TABLE session_v2 (id, parent_id, directory, version);"
            "CREATE TABLE session_message (id, session_id, type, seq, time_created, time_updated, data);"
            "INSERT INTO session_v2 VALUES ('s', NULL, '/work', '2.0'), ('child', 's', '/work', '2.0')"
        )
        old = data(role="assistant", modelID="m", tokens={"input": 9})
        source.execute("INSERT INTO message VALUES ('a', 's', 1, ?)", [old])
        rows = [("a", "s", "assistant", new), ("b", "s", "user", data()), ("c", "s", "assistant", new)]
        rows.append(("d", "child", "assistant", new))
        source.executemany("INSERT INTO session_message VALUES (?, ?, ?, 1, 2, 2, ?)", rows)
    assert traffic.json("import", database) == {"imported": 3, "already_known": 1, "unreadable": 0}
    assert [(r["kind"], r["model"], r["prompt_tokens"]) for r in traffic.json("requests")] == [
        ("first", "m", 9),
        ("turn", "m", 100),
        ("subagent", "m", 100),
    ]


def test_an_import_cannot_be_led_to_read_credentials(traffic, tmp_path):
    with closing(sqlite3.connect(database := tmp_path / "opencode.db")) as source:
        source.executescript(
            "CREATE TABLE session (id, parent_id, version); CREATE TABLE account (token);"
            "CREATE VIEW message AS SELECT token id, token session_id, 1 time_created, token data FROM account"
        )
    traffic.cli("import", database, expect=2)


def test_an_emptied_file_a_forged_part_and_a_missing_reference_do_not_pass(traffic, tmp_path):
    some_runs(traffic)
    before = everything(traffic)
    traffic.ledger.run("UPDATE parts SET data = json_set(data, '$.tokens', 1)")
    traffic.cli("rebuild")
    assert everything(traffic) == before
    prune(traffic.ledger, traffic.now, traffic.now)
    traffic.ledger.run("DELETE FROM bodies WHERE request = 1")
    assert "its body was removed" in first_problem(traffic.ledger)
    (tmp_path / "ledger.db").touch()
    with pytest.raises(LedgerError, match="is empty"):
        Ledger(tmp_path)


@pytest.mark.parametrize("dump", sorted(Path(__file__).with_name("ledgers").glob("*.sql")), ids=lambda file: file.stem)
def test_a_ledger_of_each_released_format_opens_whole(dump, tmp_path):
    """These files are never regenerated. Every field that they were written with must still read the same."""
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as restored:
        restored.executescript(dump.read_text())
    expected = json.loads(dump.with_suffix(".json").read_text())

    def read(*arguments):
        return run_served(*arguments, "--state-dir", tmp_path).stdout

    for _ in range(2):
        assert json.loads(read("verify", "--json"))["head"] == expected["head"]
        for command in ("requests", "runs", "alarms"):
            found = zip(json.loads(read(command, "--json")), expected[command], strict=True)
            assert [{key: now[key] for key in then} for now, then in found] == expected[command]
        assert hashlib.sha256(read("show", 1, "--body")).hexdigest() == expected["requests"][0]["body_sha256"]
        read("rebuild")


def test_a_ledger_of_format_1_keeps_its_references_alarms_and_acceptances(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as restored:
        restored.executescript(Path(__file__).with_name("ledgers").joinpath("format-1.sql").read_text())
    with (traffic := Traffic(tmp_path)).ledger as ledger:
        sent = {
            number: (facts.get(ledger, Arrival, number).headers, json.loads(bodies.load(ledger, number)))
            for number in (1, 5, 9, 10)
        }
        traffic.condition = facts.get(ledger, Launch, 1).condition
        traffic.condition = replace(traffic.condition, tokenizer_path=str(models.model()))

        def again(number, run):
            headers, body = sent[number]
            return f"/t/run={run}/v1/chat/completions", body, headers

        assert [traffic.verdict(name) for name in ("run-9", "run-10")] == ["tainted", "clean"]
        assert [(alarm["id"], alarm["runs"]) for alarm in traffic.firing(again(9, "leaky"), again(10, "accepted"))] == [
            (1, 2)
        ]
        assert (traffic.firing(again(1, "fixed")), traffic.verdict("accepted"), traffic.verdict("fixed")) == (
            [],
            "clean",
            "clean",
        )
        traffic.cli("accept", 2, "--withdraw")
        assert [traffic.verdict(name) for name in ("run-10", "accepted")] == ["tainted", "tainted"]
        assert traffic.firing(again(5, "as-before")) == []
        assert first_problem(ledger) is None
        old = traffic.json("transcript", "r0")
        assert {
            (turn["reply"], turn["request"]["stop_reason"], turn["request"]["reasoning_tokens"])
            for turn in old["turns"]
        } == {(None,) * 3}
        assert (old["run"]["cut_off"], old["run"]["wall_seconds"] > 0) == (None, True)
        assert b"it was not recorded" in run_served("show", 1, "--reply", "--state-dir", tmp_path, expect=2).stderr
