"""Derives parts, kinds, runs and totals from the facts, one fact at a time and in their order."""

import msgspec

from served import paths
from served.analysis import totals
from served.analysis.counting import Counted, count_parts
from served.analysis.grouping import Grouper
from served.analysis.misses import find_miss
from served.analysis.parsing import Parsed, fingerprint_of, parse
from served.analysis.progress import VERSION, surviving
from served.ledger import derived, facts, fingerprints, parts, requests
from served.ledger.fingerprints import RequestFingerprint
from served.ledger.store import Ledger
from served.prompt.split import split
from served.records import Arrival, Condition, Ending, Launch


class Analyser:
    def __init__(self, ledger: Ledger, *, distrusted_seq: int | None = None) -> None:
        """`distrusted_seq` is a fact whose analysis crashed the process. Its parts are estimated."""
        self._ledger, self._distrusted_seq = ledger, distrusted_seq
        self._parsed: dict[int, Parsed | None] = {}  # from a request's arrival until its ending

    def catch_up(self, *, rebuild: bool = False) -> None:
        ledger = self._ledger
        with paths.locked(ledger.state_dir):
            if rebuild := rebuild or ledger.cursor_at("version") != VERSION:
                self._forget()
            while rows := facts.after(ledger, ledger.cursor_at("analysis")):
                for row in rows:
                    self._take(*row)
            if rebuild:
                parts.drop_unused(ledger)

    def _forget(self) -> None:
        with self._ledger.transaction():
            derived.clear(self._ledger)
            parts.forget_keys(self._ledger)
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
        ledger, fingerprint, counted = self._ledger, None, None
        if kind in ("arrival", "ending"):
            arrival = facts.get(ledger, Arrival, subject)
            if with_text and subject not in self._parsed:
                self._parsed = dict(list(self._parsed.items())[-7:]) | {subject: parse(ledger, subject, arrival)}
            parsed = self._parsed.get(subject) if with_text else None
            fingerprint = None if parsed and kind == "arrival" else fingerprints.find(ledger, subject)
            fingerprint = fingerprint or fingerprint_of(arrival, parsed)
            if kind == "ending" and self._parsed.pop(subject, None) and parsed:
                counted = self._count(seq, subject, arrival, fingerprint, parsed)
        with ledger.transaction():
            if kind == "launch":
                totals.count_launch(ledger, facts.get(ledger, Launch, subject))
            elif fingerprint and kind == "arrival":
                fingerprints.save(ledger, subject, fingerprint)
                Grouper(ledger, subject, seq, arrival, fingerprint).place()
            elif fingerprint:
                self._close(Grouper(ledger, subject, seq, arrival, fingerprint), subject, arrival, counted)
            ledger.move_cursor("analysis", seq)

    def _count(
        self, seq: int, request: int, arrival: Arrival, fingerprint: RequestFingerprint, parsed: Parsed
    ) -> Counted:
        ending = facts.get(self._ledger, Ending, request)
        condition = facts.condition_of(self._ledger, ending) or self._earlier_condition(seq, arrival.model)
        if seq == self._distrusted_seq:
            condition = msgspec.structs.replace(condition, tokenizer_path=None)
        sections = split(*parsed, condition.template_omits)
        return count_parts(self._ledger, sections, fingerprint.identity, condition, ending.counts.prompt_tokens)

    def _earlier_condition(self, seq: int, model: str | None) -> Condition:
        """For its vocabulary, when a request ended before it reached an engine."""
        launch = facts.launch_before(self._ledger, model, seq) if model else None
        return launch.condition if launch else Condition()

    def _close(self, grouper: Grouper, request: int, arrival: Arrival, counted: Counted | None) -> None:
        ledger, ending = self._ledger, facts.get(self._ledger, Ending, request)
        row = requests.get(ledger, request)
        if counted:
            counted.store(ledger, request)
        grouper.link_reply(ending)
        if miss := find_miss(ledger, request, row.parent, ending) if row.parent else None:
            requests.set_miss(ledger, request, miss)
        if arrival.source != "import":
            totals.count_request(ledger, row.client, row.kind, arrival, ending, miss)
        if row.opens and arrival.source == "live" and arrival.model:
            condition = facts.condition_of(ledger, ending) or Condition()
            totals.note_first_request(ledger, row.client, arrival, parts.of(ledger, request), condition)
