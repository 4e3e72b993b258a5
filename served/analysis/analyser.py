"""Derives parts, kinds, runs and totals from the facts, one fact at a time and in their order."""

import secrets

from msgspec.structs import replace

from served import paths
from served.analysis import progress, totals
from served.analysis.counting import Counted, count_parts, count_reasoning
from served.analysis.grouping import Grouper
from served.analysis.misses import find_miss
from served.analysis.parsing import Parsed, delegated, fingerprint_of, parse
from served.analysis.progress import surviving
from served.ledger import derived, facts, fingerprints, parts, references, replies, requests, runs
from served.ledger.fingerprints import RequestFingerprint
from served.ledger.store import Ledger
from served.prompt.split import split
from served.records import Arrival, Condition, Ending, Launch, ReplyText


class Analyser:
    def __init__(self, ledger: Ledger, *, distrusted_seq: int | None = None) -> None:
        """`distrusted_seq` is a fact whose analysis crashed the process. Its parts are estimated."""
        self._ledger, self._distrusted_seq = ledger, distrusted_seq
        self._parsed: dict[int, Parsed | None] = {}  # from a request's arrival until its ending
        self._cursor = "analysis"
        self._generation = 0  # part of every part's key, so that a rebuild trusts none that was stored before it

    def catch_up(self) -> None:
        if not progress.is_current(self._ledger):
            self.rebuild(unless_current=True)
        with paths.locked(self._ledger.state_dir):
            self._generation = self._ledger.cursor_at("generation")
            self._take_new()

    def rebuild(self, *, unless_current: bool = False) -> None:
        """Readers see the old tables until the new ones are whole, and the daemon's analysis goes on meanwhile."""
        state_dir = self._ledger.state_dir
        with paths.maintenance(state_dir), Ledger(state_dir) as staging:
            if unless_current and progress.is_current(staging):
                return
            derived.stage(staging)
            fresh, old_parts = Analyser(staging, distrusted_seq=self._distrusted_seq), parts.last_id(staging)
            fresh._cursor, fresh._generation = "rebuild", secrets.randbits(62)
            with staging.transaction():
                staging.move_cursor("rebuild", 0)
            fresh._take_new()
            with paths.locked(state_dir):
                fresh._take_new()
                cursors = {"analysis": staging.cursor_at("rebuild"), "generation": fresh._generation}
                derived.publish(staging, cursors | {"version": progress.VERSION, "published": 0}, totals.OF_ALARMS)
                with staging.transaction():
                    references.follow_renamed_clients(staging)
            parts.drop_unused(staging, old_parts)

    def _take_new(self) -> None:
        while rows := facts.after(self._ledger, self._ledger.cursor_at(self._cursor)):
            for row in rows:
                self._take(*row)

    def _take(self, seq: int, kind: str, subject: int) -> None:
        """One bad record never stops the later ones."""
        for with_text in (True, False):
            with surviving(seq):
                return self._step(seq, kind, subject, with_text=with_text)
        with self._ledger.transaction():
            return self._ledger.move_cursor(self._cursor, seq)

    def _step(self, seq: int, kind: str, subject: int, *, with_text: bool) -> None:
        ledger, fingerprint, counted = self._ledger, None, None
        if kind in ("arrival", "ending"):
            arrival = facts.get(ledger, Arrival, subject)
            if with_text and subject not in self._parsed:
                self._parsed = dict(list(self._parsed.items())[-7:]) | {subject: parse(ledger, subject, arrival)}
            parsed, stored = self._parsed.get(subject) if with_text else None, fingerprints.find(ledger, subject)
            fingerprint = stored if stored and (kind == "ending" or not parsed) else fingerprint_of(arrival, parsed)
            fingerprint = (
                replace(fingerprint, delegates=stored.delegates) if stored else fingerprint
            )  # its reply may be pruned
            if kind == "ending" and self._parsed.pop(subject, None) and parsed:
                said = replies.load(ledger, subject)
                counted = self._count(seq, subject, arrival, fingerprint, parsed, said)
                if said and said.tool_calls and (fingerprint.identity.learns or not fingerprint.identity.session):
                    fingerprint = replace(fingerprint, delegates=delegated(said, parsed.conversation))
        with ledger.transaction():
            if kind == "launch":
                totals.count_launch(ledger, facts.get(ledger, Launch, subject))
            elif fingerprint and kind == "arrival":
                agent = Grouper(ledger, subject, seq, arrival, fingerprint).place()
                fingerprints.save(
                    ledger, subject, replace(fingerprint, identity=replace(fingerprint.identity, agent=agent))
                )
            elif fingerprint:
                if fingerprint != stored:
                    fingerprints.save(ledger, subject, fingerprint)
                self._close(Grouper(ledger, subject, seq, arrival, fingerprint), subject, arrival, fingerprint, counted)
            ledger.move_cursor(self._cursor, seq)

    def _count(
        self,
        seq: int,
        request: int,
        arrival: Arrival,
        fingerprint: RequestFingerprint,
        parsed: Parsed,
        said: ReplyText | None,
    ) -> Counted:
        ending = facts.get(self._ledger, Ending, request)
        condition = facts.condition_of(self._ledger, ending) or self._earlier_condition(seq, arrival.model)
        if seq == self._distrusted_seq:
            condition = replace(condition, tokenizer_path=None)
        is_first = requests.get(self._ledger, request).opens
        sections = split(parsed.client, parsed.conversation, condition.template_omits, is_first=is_first)
        counted = count_parts(
            self._ledger, sections, fingerprint.identity, condition, ending.counts.prompt_tokens, self._generation
        )
        # A reply that was neither streamed nor finished is kept as raw text, with its thinking in it.
        if arrival.stream or ending.outcome == "ok":
            counted.reasoning_tokens = count_reasoning(said, ending.counts.output_tokens, condition)
        return counted

    def _earlier_condition(self, seq: int, model: str | None) -> Condition:
        """For its vocabulary, when a request ended before it reached an engine."""
        launch = facts.launch_before(self._ledger, model, seq) if model else None
        return launch.condition if launch else Condition()

    def _close(
        self, grouper: Grouper, request: int, arrival: Arrival, fingerprint: RequestFingerprint, counted: Counted | None
    ) -> None:
        ledger = self._ledger
        if counted:
            counted.store(ledger, request)
        row, _, ending, _ = requests.record(ledger, request)
        assert ending
        if ending.reply_id:
            runs.link(ledger, replies.id_key(ending.reply_id), request)
        grouper.link_reply(ending)
        if miss := find_miss(ledger, request, row.parent, ending) if row.parent else None:
            requests.set_miss(ledger, request, miss)
        if arrival.source != "import":
            totals.count_request(ledger, row.client, row.kind, arrival, ending, miss)
        if row.opens and arrival.source == "live" and (condition := facts.condition_of(ledger, ending)):
            totals.note_first_request(
                ledger, row.client, fingerprint.identity, arrival, parts.of(ledger, request), condition
            )
