"""Derives parts, kinds, runs and totals from the facts, one fact at a time and in their order."""

from typing import Any

import msgspec

from served import paths
from served.audit import totals
from served.audit.counting import Counted, count_parts, drop_unused_parts
from served.audit.grouping import Grouper
from served.audit.misses import find_miss
from served.audit.progress import DERIVED_TABLES, VERSION, surviving
from served.audit.reading import Parsed, Reading, parse, read, stored_parts, stored_reading
from served.ledger import facts
from served.ledger.store import Ledger
from served.prompt.split import split
from served.records import Arrival, Condition, Ending, Launch


class Analysis:
    def __init__(self, ledger: Ledger, *, distrusted_seq: int | None = None) -> None:
        """`distrusted_seq` is a fact whose analysis crashed the process. Its parts are estimated."""
        self._ledger, self._distrusted_seq = ledger, distrusted_seq
        self._parsed: dict[int, Parsed | None] = {}  # from a request's arrival until its ending

    def catch_up(self, *, rebuild: bool = False) -> None:
        ledger = self._ledger
        with paths.locked(ledger.state_dir):
            if rebuild := rebuild or ledger.cursor_at("version") != VERSION:
                self._forget()
            sql = "SELECT seq, type, subject FROM facts WHERE seq > ? ORDER BY seq LIMIT 500"
            while rows := ledger.run(sql, ledger.cursor_at("analysis")).fetchall():
                for row in rows:
                    self._take(*row)
            if rebuild:
                drop_unused_parts(ledger)

    def _forget(self) -> None:
        with self._ledger.transaction():
            for table in DERIVED_TABLES:
                self._ledger.run(f"DELETE FROM {table}")
            # Pruned requests still need their parts, but nothing that has its text may reuse one.
            self._ledger.run("UPDATE parts SET identity = randomblob(16)")
            for name, value in (("analysis", 0), ("published", 0), ("version", VERSION)):
                self._ledger.move_cursor(name, value)

    def _take(self, seq: int, kind: str, subject: int) -> None:
        """One bad record never stops the later ones."""
        for with_text in (True, False):
            with surviving(seq):
                return self._step(seq, kind, subject, with_text=with_text)
        with self._ledger.transaction():
            return self._ledger.move_cursor("analysis", seq)

    def _step(self, seq: int, kind: str, subject: int, *, with_text: bool) -> None:
        ledger, reading, counted = self._ledger, None, None
        if kind in ("arrival", "ending"):
            arrival = facts.get(ledger, Arrival, subject)
            if with_text and subject not in self._parsed:
                self._parsed = dict(list(self._parsed.items())[-7:]) | {subject: parse(ledger, subject, arrival)}
            parsed = self._parsed.get(subject) if with_text else None
            reading = None if parsed and kind == "arrival" else stored_reading(ledger, subject)
            reading = reading or read(arrival, parsed)
            if kind == "ending" and self._parsed.pop(subject, None) and parsed:
                counted = self._count(seq, subject, arrival, reading, parsed)
        with ledger.transaction():
            if kind == "launch":
                totals.count_launch(ledger, facts.get(ledger, Launch, subject))
            elif reading and kind == "arrival":
                self._place(Grouper(ledger, subject, seq, arrival, reading), subject, arrival, reading)
            elif reading:
                self._close(Grouper(ledger, subject, seq, arrival, reading), subject, arrival, counted)
            ledger.move_cursor("analysis", seq)

    def _place(self, grouper: Grouper, request: int, arrival: Arrival, reading: Reading) -> None:
        placement = grouper.place()
        sql = "INSERT INTO readings (request, data) VALUES (?, ?) ON CONFLICT DO UPDATE SET data = excluded.data"
        self._ledger.run(sql, request, msgspec.json.encode(reading).decode())
        known: dict[str, Any] = {"time": arrival.time, "client": reading.identity.client, "model": arrival.model}
        self._ledger.insert("requests", id=request, opens=grouper.opens(placement.kind), **known, **placement._asdict())
        for key, value in arrival.tags.items():
            self._ledger.insert("tags", key=key, value=value, at=arrival.time, request=request)

    def _count(self, seq: int, request: int, arrival: Arrival, reading: Reading, parsed: Parsed) -> Counted:
        ending = facts.get(self._ledger, Ending, request)
        condition = facts.condition_of(self._ledger, ending) or self._earlier_condition(seq, arrival.model)
        if seq == self._distrusted_seq:
            condition = msgspec.structs.replace(condition, tokenizer_path=None)
        sections = split(*parsed, condition.template_omits)
        return count_parts(self._ledger, sections, reading.identity, condition, ending.counts.prompt_tokens)

    def _earlier_condition(self, seq: int, model: str | None) -> Condition:
        """For its vocabulary, when a request ended before it reached an engine."""
        sql = (
            "SELECT subject FROM facts WHERE type = 'launch' AND +seq < ? AND json_extract(data, '$.model') = ? "
            "ORDER BY subject DESC LIMIT 1"
        )
        launch = facts.find(self._ledger, Launch, self._ledger.value(sql, seq, model)) if model else None
        return launch.condition if launch else Condition()

    def _close(self, grouper: Grouper, request: int, arrival: Arrival, counted: Counted | None) -> None:
        ledger, ending = self._ledger, facts.get(self._ledger, Ending, request)
        row = ledger.row("SELECT * FROM requests WHERE id = ?", request)
        if counted:
            counted.store(ledger, request)
        grouper.link_reply(ending)
        if miss := find_miss(ledger, request, row["parent"], ending) if row["parent"] else None:
            ledger.run("UPDATE requests SET miss = ? WHERE id = ?", msgspec.json.encode(miss).decode(), request)
        if arrival.source != "import":
            totals.count_request(ledger, row["client"], row["kind"], arrival, ending, miss)
        if row["opens"] and arrival.source == "live" and arrival.model:
            condition = facts.condition_of(ledger, ending) or Condition()
            totals.note_opening(ledger, row["client"], arrival, stored_parts(ledger, request), condition)
