"""Lists each request in its run. It sees only what was written before it, so a rebuild comes to the same answer."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from served.ledger import facts, findings, fingerprints, replies, requests, runs, trials
from served.ledger.store import Ledger
from served.prompt.clients import client_named
from served.records import Arrival, Ending, ReplyText, Request, Source
from served.runs.earlier import Known, links_on_arrival, links_on_ending
from served.runs.fingerprint import Placement, RequestFingerprint
from served.wire.conversation import Conversation


class Listing:
    """The requests before one place in the chain, from one source."""

    def __init__(self, ledger: Ledger, seq: int, arrival: Arrival, conversation: Callable[[int], Conversation]) -> None:
        self._ledger, self._seq, self._arrival, self._conversation = ledger, seq, arrival, conversation
        self._known: dict[int, Known] = {}

    def _key(self, link: str) -> bytes:
        return link_key(self._arrival.source, link)

    def get(self, request: int) -> Known:
        if request not in self._known:
            ledger = self._ledger
            self._known[request] = Known(
                requests.get(ledger, request),
                fingerprints.get(ledger, request),
                facts.ending_before(ledger, request, self._seq),
                requests.has_child(ledger, request),
            )
        return self._known[request]

    def _open(self, found: list[int]) -> list[Known]:
        """A run that has a score is closed."""
        return [known for known in map(self.get, found) if not trials.score_of(self._ledger, known.request.run)]

    def linked(self, link: str, limit: int = 16) -> list[Known]:
        return self._open(runs.linked(self._ledger, self._key(link), limit))

    def having_any(self, marks: Iterable[str]) -> list[Known]:
        found = sorted(runs.linked_to_any(self._ledger, list(map(bytes.fromhex, marks))), reverse=True)
        return self._open(found[:256]) if self._arrival.source == "live" else []

    def has_changed(self, request: int) -> bool:
        found = findings.of_run(self._ledger, self.get(request).request.run)
        return any(each.finding.request == request and each.finding.reference for each in found)

    def first(self, run: int) -> Known:
        return self.get(requests.first_of(self._ledger, run).id)

    def of_run(self, run: int) -> Iterator[Request]:
        return requests.newest_first(self._ledger, run)

    def conversation(self, request: int) -> Conversation:
        return self._conversation(request)

    def reply(self, request: int) -> ReplyText | None:
        return replies.load(self._ledger, request)

    def add(self, number: int, own: RequestFingerprint, placed: Placement) -> None:
        ledger, arrival, identity = self._ledger, self._arrival, own.identity
        run = requests.get(ledger, placed.run).run if placed.run else self._start_run(number, own)
        root = placed.root or number
        if placed.kind == "subagent" and not identity.agent:
            own = replace(own, identity=replace(identity, agent=f"agent-{root}"))
        for link in links_on_arrival(arrival, own, placed, run):
            runs.link(ledger, self._key(link), number)
        if not placed.root and not runs.linked(ledger, form := self._key(f"form {identity.name} {own.form}"), 1):
            for key in (form, self._key(f"form of {identity.name}")):
                runs.link(ledger, key, number)
        if identity.session and not placed.root:
            runs.link(ledger, runs.session_key(identity.session), run)
        if placed.relabels:
            earlier, kind, opens = placed.relabels
            requests.relabel(ledger, earlier, kind, opens=opens)
            if kind == "side":
                runs.link(ledger, self._key(f"side {identity.name} {self.get(earlier).fingerprint.opening}"), earlier)
        row = Request(
            number,
            arrival.time,
            run,
            placed.kind,
            identity.name,
            arrival.model,
            placed.evidence,
            placed.parent,
            placed.opens,
            root,
        )
        requests.add(ledger, row, arrival.tags)
        fingerprints.save(ledger, number, replace(own, placement=placed))

    def link_reply(self, number: int, own: RequestFingerprint, ending: Ending) -> None:
        marks = map(bytes.fromhex, itertools.chain(*own.passages)) if self._arrival.source == "live" else ()
        for key in (*map(self._key, links_on_ending(own, ending)), *marks):
            runs.link(self._ledger, key, number)

    def _start_run(self, number: int, own: RequestFingerprint) -> int:
        ledger, tag, identity = self._ledger, self._arrival.tags.get("run"), own.identity
        session = identity.parent_session or identity.session or ""
        is_name = client_named(identity.client).session_names_run and session.isprintable() and len(session) <= 200
        name = tag or (session if is_name else "") or f"run-{number}"
        add_run(ledger, number, name, was_used=requests.has_tag(ledger, "run", tag))
        return number


def add_run(ledger: Ledger, run: int, stem: str, *, was_used: bool = False) -> None:
    """Once a name is reused, it would stand for the wrong run, so every use gets a number."""
    numbered = (f"{stem}.{each}" for each in itertools.count(runs.count_numbered(ledger, stem) + 1))
    free = (name for name in numbered if not runs.named(ledger, name))
    if earlier := runs.named(ledger, stem):
        runs.rename(ledger, earlier, next(free))
    runs.add(ledger, run, next(free) if earlier or was_used else stem)


def link_key(source: Source, link: str) -> bytes:
    return hashlib.sha256(f"{source} {link}".encode()).digest()[:12]
