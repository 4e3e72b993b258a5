"""Imports the usage that OpenCode kept before served was there."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from served import paths
from served.errors import ServedError
from served.ledger import facts
from served.ledger.store import Ledger
from served.records import Arrival, Counts, Ending, Json, Outcome
from served.wire.body import as_count, as_object, as_text
from served.wire.sse import json_object

_READABLE = {"message", "session", "session_message", "session_v2", "sqlite_master"}  # it also holds credentials
# By the table of messages. OpenCode 2 writes to the second, and leaves the first as it was.
_MESSAGES = {
    "message": """
        SELECT m.id, session_id, parent_id, version, NULL, NULL, CAST(m.data AS BLOB) FROM message m
        LEFT JOIN session s ON s.id = session_id ORDER BY m.time_created, m.id
    """,
    "session_message": """
        SELECT m.id, session_id, parent_id, version, m.type, directory, CAST(m.data AS BLOB) FROM session_message m
        LEFT JOIN session_v2 s ON s.id = session_id ORDER BY m.time_created, m.seq
    """,
}
_KNOWN = """
    SELECT json_extract(data, '$.imported.id'), json_extract(data, '$.headers."x-session-id"')
    FROM facts WHERE type = 'arrival'
"""


def is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def import_history(ledger: Ledger, path: Path) -> Json:
    """Passes over messages that were imported before, and sessions that served recorded itself."""
    report = {"imported": 0, "already_known": 0, "unreadable": 0}
    with paths.locked(ledger.state_dir):
        known = {name for row in ledger.run(_KNOWN) for name in row if name}
        started = set()
        for identifier, session, parent, version, role, directory, raw in _rows(path):
            data = json_object(raw or b"")
            is_summary = role == "compaction" and "tokens" in (data or {})
            if (role or (data or {}).get("role", "assistant")) != "assistant" and not is_summary:
                continue
            continues = session in started
            started.add(session)
            if not data or not (created := as_count(as_object(data.get("time")).get("created"))) or created > 4e12:
                report["unreadable"] += 1
            elif identifier in known or session in known:
                report["already_known"] += 1
            else:
                who = {"id": str(identifier), "client": "opencode", "session": str(session), "continues": continues}
                who |= {"parent_session": parent, "agent": parent and session, "version": as_text(version) or None}
                who["purpose"] = (
                    "compaction" if is_summary or data.get("summary") is True else "subagent" if parent else "main"
                )
                who["directory"] = as_text(as_object(data.get("path")).get("cwd") or directory) or None
                model = as_text(data.get("modelID") or as_object(data.get("model")).get("id")) or None
                with ledger.transaction():
                    arrival = Arrival(
                        time=created / 1000, api="chat", source="import", model=model, model_asked=model, imported=who
                    )
                    facts.end(ledger, facts.arrive(ledger, arrival, None), _ending(data, created))
                known.add(identifier)  # a migrated message is in both tables
                report["imported"] += 1
    return report


def _rows(path: Path) -> Iterator[Any]:
    def authorise(action: int, name: str | None, *_: object) -> int:
        return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_READ and name not in _READABLE else sqlite3.SQLITE_OK

    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as source:
            source.set_authorizer(authorise)
            tables = {name for (name,) in source.execute("SELECT name FROM sqlite_master")}
            for table in sorted(tables & _MESSAGES.keys()) or ["message"]:
                query = _MESSAGES[table]
                yield from source.execute(query if "session_v2" in tables else query.replace("session_v2", "session"))
    except sqlite3.Error as error:
        where = "OpenCode keeps it at ~/.local/share/opencode/opencode.db"
        raise ServedError(f"cannot read {path} as an opencode.db: {error}. {where}.") from None


def _ending(data: Json, created: int) -> Ending:
    tokens, completed = as_object(data.get("tokens")), as_count(as_object(data.get("time")).get("completed"))
    read, written = (as_count(as_object(tokens.get("cache")).get(key)) for key in ("read", "write"))
    # OpenCode counts cached and reasoning tokens apart, and writes zeros where it was told nothing.
    counts = Counts()
    if prompt := (as_count(tokens.get("input")) or 0) + (read or 0) + (written or 0):
        output = (as_count(tokens.get("output")) or 0) + (as_count(tokens.get("reasoning")) or 0)
        counts = Counts(prompt_tokens=prompt, cached_tokens=read, cache_write_tokens=written, output_tokens=output)
    error = as_text((failure := as_object(data.get("error"))).get("name") or failure.get("type")) or None
    outcome: Outcome = "ok" if completed else "interrupted"
    if error:
        outcome = "cancelled" if error in ("MessageAbortedError", "aborted") else "failed"
    duration = (completed - created) / 1000 if completed else None
    return Ending(
        time=(completed or created) / 1000, outcome=outcome, counts=counts, error=error, duration_seconds=duration
    )
