"""Derives parts, kinds, runs, findings and totals from the facts, one fact at a time and in their order."""

import functools
import secrets

from msgspec.structs import replace

from served import paths
from served.analysis import progress, totals
from served.analysis.counting import Counted, count_parts, count_reasoning
from served.analysis.judging import Judge
from served.analysis.listing import Listing
from served.analysis.misses import find_miss
from served.analysis.parsing import NOTHING_SAID, Parsed, parse, read
from served.analysis.progress import surviving
from served.analysis.summing import sum_up, take_score
from served.ledger import derived, facts, fingerprints, parts, replies, requests, runs
from served.ledger.store import Ledger
from served.prompt.split import split
from served.records import Arrival, Condition, Ending, Launch
from served.runs.fingerprint import RequestFingerprint, with_reply
from served.runs.marks import marks_of
from served.runs.placing import Placer
from served.verdicts.leaks import forbidden_text
from served.wire.conversation import Conversation

_READ_AT_THE_END = ("reply", "passages", "forbidden", "own_skills", "marks")


class Analyser:
    def __init__(self, ledger: Ledger, *, distrusted_seq: int | None = None) -> None:
        """`distrusted_seq` is a fact whose analysis crashed the process. Its parts are estimated."""
        self._ledger, self._distrusted_seq = ledger, distrusted_seq
        self._parsed: dict[int, Parsed | None] = {}  # from a request's arrival until its ending
        self._conversation = functools.lru_cache(maxsize=32)(self._read_conversation)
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
                staging.move_cursor("rebuild summed", 0)
            fresh._take_new()
            with paths.locked(state_dir):
                fresh._take_new()
                cursors = {"analysis": staging.cursor_at("rebuild"), "generation": fresh._generation}
                cursors |= {"analysis summed": cursors["analysis"], "version": progress.VERSION, "watch": 0}
                derived.publish(staging, cursors, totals.OF_ALARMS)
            parts.drop_unused(staging, old_parts)

    def _take_new(self) -> None:
        ledger, self._judge = self._ledger, Judge(self._ledger)
        if ledger.cursor_at(f"{self._cursor} summed") < (last := ledger.cursor_at(self._cursor)):
            self._put_to_rules(*facts.after(ledger, last - 1)[0], is_read=True)  # which may have been interrupted
        self._pruned_at = facts.last_decision(ledger, "prune")[0]
        head = facts.head(ledger)[0]  # so that it ends, however fast requests come
        while rows := [row for row in facts.after(ledger, ledger.cursor_at(self._cursor)) if row[0] <= head]:
            for seq, kind, subject in rows:
                if kind == "decision":
                    self._sum_up()
                self._put_to_rules(seq, kind, subject, is_read=self._take(seq, kind, subject))
        self._sum_up()

    def _sum_up(self) -> None:
        """The rules about a whole run are asked once for all its new requests."""
        ledger, seq = self._ledger, self._ledger.cursor_at(self._cursor)
        if (done := ledger.cursor_at(f"{self._cursor} summed")) < seq:
            for run, last_seq in runs.heard_from_between(ledger, done, seq):
                with surviving(last_seq):
                    sum_up(ledger, self._judge, last_seq, seq, run)
            with ledger.transaction():
                ledger.move_cursor(f"{self._cursor} summed", seq)

    def _take(self, seq: int, kind: str, subject: int) -> bool:
        """One bad record never stops the later ones. Returns whether it was read in full."""
        step = {"arrival": self._take_arrival, "ending": self._take_ending}.get(kind)
        for with_text in (True, False) if step else ():
            with surviving(seq):
                assert step
                step(seq, subject, with_text)
                return with_text
        with self._ledger.transaction():
            with surviving(seq):
                if kind == "launch":
                    totals.count_launch(self._ledger, facts.get(self._ledger, Launch, subject))
            self._ledger.move_cursor(self._cursor, seq)
        return False

    def _put_to_rules(self, seq: int, kind: str, subject: int, *, is_read: bool) -> None:
        judge = self._judge
        steps = {"arrival": judge.take_arrival, "ending": judge.take_ending, "decision": judge.take_decision}
        step = functools.partial(take_score, self._ledger, judge) if kind == "score" else steps.get(kind)
        with surviving(seq):
            if step and (is_read or kind != "ending"):
                return step(seq, subject)
        if kind == "ending" and requests.exists(self._ledger, subject):
            judge.give_up(seq, subject)
        return None

    def _read_conversation(self, request: int) -> Conversation:
        parsed = self._parsed.get(request) or parse(self._ledger, request, facts.get(self._ledger, Arrival, request))
        return parsed.conversation if parsed else NOTHING_SAID

    def _take_arrival(self, seq: int, request: int, with_text: bool) -> None:
        ledger, arrival = self._ledger, facts.get(self._ledger, Arrival, request)
        parsed, stored = parse(ledger, request, arrival) if with_text else None, fingerprints.find(ledger, request)
        self._parsed = dict(list(self._parsed.items())[-7:]) | {request: parsed}
        own = stored if stored and not parsed else read(arrival, parsed)
        if stored and parsed:  # its reply may be pruned, and the daemon's own analysis may be ahead of a rebuild
            own = replace(own, **{name: getattr(stored, name) for name in _READ_AT_THE_END})
            own = replace(own, placement=stored.placement if seq < self._pruned_at else None)  # as may what placed it
        listing = Listing(ledger, seq, arrival, self._conversation)
        placed = own.placement or Placer(arrival, own, parsed.conversation if parsed else NOTHING_SAID, listing).place()
        with ledger.transaction():
            listing.add(request, own, placed)
            ledger.move_cursor(self._cursor, seq)

    def _take_ending(self, seq: int, request: int, with_text: bool) -> None:
        ledger, counted = self._ledger, None
        arrival, ending = facts.get(ledger, Arrival, request), facts.get(ledger, Ending, request)
        own = stored = fingerprints.get(ledger, request)
        if parsed := (self._parsed.pop(request, None) or parse(ledger, request, arrival)) if with_text else None:
            own, counted = self._read_ending(seq, request, arrival, ending, stored, parsed)
        with ledger.transaction():
            if own != stored:
                fingerprints.save(ledger, request, own)
            if counted:
                counted.store(ledger, request)
            Listing(ledger, seq, arrival, self._conversation).link_reply(request, own, ending)
            self._close(request, arrival, own)
            ledger.move_cursor(self._cursor, seq)

    def _read_ending(
        self, seq: int, request: int, arrival: Arrival, ending: Ending, own: RequestFingerprint, parsed: Parsed
    ) -> tuple[RequestFingerprint, Counted]:
        ledger, said = self._ledger, replies.load(self._ledger, request)
        condition = facts.condition_of(ledger, ending) or self._earlier_condition(seq, arrival.model)
        if seq == self._distrusted_seq:
            condition = replace(condition, tokenizer_path=None)
        is_first = requests.get(ledger, request).opens
        sections = split(parsed.client, parsed.conversation, condition.template_omits, is_first=is_first)
        # A request that was abandoned has the count of as much as was computed.
        whole = (
            ending.counts.prompt_tokens if ending.outcome in ("ok", "rejected") or ending.counts.output_tokens else None
        )
        counted = count_parts(ledger, sections, own.identity, condition, whole, self._generation)
        # A reply that was neither streamed nor finished is kept as raw text, with its thinking in it.
        if arrival.stream or ending.outcome == "ok":
            counted.reasoning_tokens = count_reasoning(said, ending.counts.output_tokens, condition)
        if said and ending.outcome == "ok":
            own = with_reply(own, parsed.conversation, said)
            own = replace(own, marks=marks_of(said, ending.stop_reason, parsed.conversation))
        skills = {section.name for section in sections if section.kind == "skill" and not section.path}
        mentions = [s.text for s in sections if s.kind == "history" and "skills/" in s.text] if skills else []
        return replace(
            own,
            forbidden=forbidden_text(sections, self._judge.settings_for(request).forbid_text),
            own_skills=tuple(sorted(name for name in skills if any(f"skills/{name}/" in text for text in mentions))),
        ), counted

    def _earlier_condition(self, seq: int, model: str | None) -> Condition:
        """For its vocabulary, when a request ended before it reached an engine."""
        launch = facts.launch_before(self._ledger, model, seq) if model else None
        return launch.condition if launch else Condition()

    def _close(self, request: int, arrival: Arrival, fingerprint: RequestFingerprint) -> None:
        ledger = self._ledger
        if fingerprint.marks:
            requests.set_marks(ledger, request, fingerprint.marks)
        row, _, ending, _ = requests.record(ledger, request)
        assert ending
        if ending.reply_id:
            runs.link(ledger, replies.id_key(ending.reply_id), request)
        if miss := find_miss(ledger, request, row.parent, ending) if row.parent else None:
            requests.set_miss(ledger, request, miss)
        if arrival.source != "import":
            totals.count_request(ledger, row, arrival, ending, miss)
        if row.opens and arrival.source == "live" and (condition := facts.condition_of(ledger, ending)):
            totals.note_first_request(
                ledger, row.client, fingerprint.identity, arrival, parts.of(ledger, request), condition
            )
