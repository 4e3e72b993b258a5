"""Imports the usage that OpenCode kept before served was there."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from served import paths
from served.errors import ServedError
from served.ledger import facts
from served.ledger.store import Ledger
from served.records import Arrival, Counts, Ending, Json, Outcome
from served.wire.body import as_count, as_object, as_text
from served.wire.sse import json_object

_READABLE = {"message", "session", "sqlite_master"}  # the file also holds credentials
_MESSAGES = """
    SELECT message.id, session_id, parent_id, version, CAST(message.data AS BLOB) FROM message
    LEFT JOIN session ON session.id = session_id ORDER BY message.time_created, message.id
"""
_KNOWN = """
    SELECT json_extract(data, '$.imported.id'), json_extract(data, '$.headers."x-session-id"')
    FROM facts WHERE type = 'arrival'
"""


def import_history(ledger: Ledger, path: Path) -> Json:
    """Passes over messages that were imported before, and sessions that served recorded itself."""
    report = {"imported": 0, "already_known": 0, "unreadable": 0}
    with paths.locked(ledger.state_dir):
        known = {name for row in ledger.run(_KNOWN) for name in row if name}
        started = set()
        for identifier, session, parent, version, raw in _rows(path):
            data = json_object(raw or b"")
            if data and data.get("role") != "assistant":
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
                who["purpose"] = "compaction" if data.get("summary") is True else "subagent" if parent else "main"
                who["directory"] = as_text(as_object(data.get("path")).get("cwd")) or None
                model = as_text(data.get("modelID")) or None
                with ledger.transaction():
                    arrival = Arrival(
                        time=created / 1000, api="chat", source="import", model=model, model_asked=model, imported=who
                    )
                    facts.end(ledger, facts.arrive(ledger, arrival, None), _ending(data, created))
                report["imported"] += 1
    return report


def _rows(path: Path) -> Iterator[tuple[str, str, str | None, str | None, bytes | None]]:
    def authorise(action: int, name: str | None, *_: object) -> int:
        return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_READ and name not in _READABLE else sqlite3.SQLITE_OK

    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as source:
            source.set_authorizer(authorise)
            yield from source.execute(_MESSAGES)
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
    error = as_text(as_object(data.get("error")).get("name")) or None
    outcome: Outcome = "ok" if completed else "interrupted"
    if error:
        outcome = "cancelled" if error == "MessageAbortedError" else "failed"
    duration = (completed - created) / 1000 if completed else None
    return Ending(
        time=(completed or created) / 1000, outcome=outcome, counts=counts, error=error, duration_seconds=duration
    )
