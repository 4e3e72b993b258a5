"""Decides which run a request belongs to, and what kind it is.

It sees only the facts that were written before the request's own, so a rebuild comes to the same answer.
"""

import hashlib
import itertools
from typing import NamedTuple

from served.ledger import facts, fingerprints, requests, runs
from served.ledger.fingerprints import RequestFingerprint
from served.ledger.requests import Request
from served.ledger.store import Ledger
from served.prompt.client import Identity
from served.prompt.clients import client_named
from served.records import Arrival, Ending, Kind

RETRY_SECONDS = 120  # a client with no id retries within this; a later identical request is a rerun
ACTIVE_SECONDS = 1800
_BY_HAND = ("curl", "wget", "httpie")


class Placement(NamedTuple):
    run: int | None  # None starts one
    kind: Kind
    evidence: str
    parent: int | None = None  # the request whose prompt it should extend


class Grouper:
    def __init__(
        self, ledger: Ledger, request: int, seq: int, arrival: Arrival, fingerprint: RequestFingerprint
    ) -> None:
        self._ledger, self._request, self._seq = ledger, request, seq
        self._arrival, self._fingerprint, self._identity = arrival, fingerprint, fingerprint.identity
        self._tag = arrival.tags.get("run")

    def place(self) -> None:
        """Lists the request, and leaves the links by which later requests find this one."""
        self._tag = self._tag or self._tag_of_session()
        placement = self._stray() or self._classify(*self._find_run())
        run = placement.run or self._start_run()
        fingerprint, opens = self._fingerprint, self._opens(placement)
        self._link("thread", fingerprint.thread)
        self._link("session", self._identity.session)
        self._link("tag", self._tag if run == self._request else None)
        self._link("any tag", self._identity.session)
        self._link("any client", self._tag if run == self._request else None)
        self._link("line", None if placement.kind == "side" else f"{run} {self._identity.agent}")
        self._link("first", str(run) if opens else None)
        if not self._identity.session and placement.kind != "side":
            self._link("task", fingerprint.task if opens else None)
            self._link("system", fingerprint.system)
            self._link("client", self._identity.client if opens else None)
        arrival, placed = self._arrival, placement._replace(run=run)._asdict()
        row = Request(
            id=self._request,
            time=arrival.time,
            client=self._identity.client,
            model=arrival.model,
            opens=opens,
            **placed,
        )
        requests.add(self._ledger, row, arrival.tags)

    def _opens(self, placement: Placement) -> bool:
        if placement.kind == "retry" and placement.parent and self._row(placement.parent).opens:
            ending = self._ending(placement.parent)  # one that reached no model could not be judged in full
            return not (ending and ending.launch)
        is_fresh = bool(self._fingerprint.thread) and not self._identity.continues
        return placement.kind == "first" or (placement.kind == "unknown" and is_fresh)

    def _tag_of_session(self) -> str | None:
        """A request with no `run` tag stays in the run that its session is in."""
        for request in self._linked("any tag", self._identity.parent_session or self._identity.session, 1):
            return facts.get(self._ledger, Arrival, self._run_of(request)).tags.get("run")
        return None

    def _stray(self) -> Placement | None:
        """Another program's call to a run's address, such as the agent's own curl or the harness's test of the URL."""
        if not (run := self._latest_run("any client", self._tag)):
            return None
        first = requests.record(self._ledger, requests.first_of(self._ledger, run).id)
        owner, own = fingerprints.get(self._ledger, first.request.id).identity, self._identity
        if owner.client == own.client or self._latest_run("session", own.parent_session or own.session) not in (
            None,
            run,
        ):
            return None
        latest = next((r for r in requests.newest_first(self._ledger, run) if r.kind != "side"), first.request)
        ending = self._ending(latest.id)
        if _is_agent(owner) and _is_agent(own) and ending and not ending.calls:
            return None  # the owner is not at work, so this is no program that it has started
        rank = [
            (_is_agent(who), who.client not in _BY_HAND, size or 0)
            for who, size in ((own, self._arrival.body_bytes), (owner, first.arrival.body_bytes))
        ]
        if _is_agent(owner) or (latest.kind == "turn" and not _is_agent(own)) or rank[0] <= rank[1]:
            return Placement(run, "side", f"run tag; the run is {owner.client}'s")
        requests.demote(self._ledger, run)  # the stray calls came first
        for kind, value in (("tag", self._tag), ("session", own.session)):
            if value:
                runs.link(self._ledger, self._key(kind, value), run)
        return None

    def link_reply(self, ending: Ending) -> None:
        if ending.calls and not self._identity.session and self._identity.purpose == "main":
            self._link("call", ending.calls[-1][0][:200])

    def _find_run(self) -> tuple[int | None, str, int | None]:
        identity, ancestor = self._identity, self._ancestor()
        tagged = self._latest_run("tag", self._tag)
        if session := identity.parent_session or identity.session:
            run = self._latest_run("session", session) or (tagged if identity.purpose == "subagent" else None)
            return run, "run tag and client id" if self._tag else "client id", ancestor
        if self._tag:
            return tagged, "run tag", ancestor
        if ancestor:
            return self._run_of(ancestor), f"continues request {ancestor}", ancestor
        if identity.purpose == "compaction" and (run := self._only_run("task", self._fingerprint.task)):
            return run, "quotes the task of one active run", None
        if identity.purpose == "compaction" and (run := self._only_run("client", identity.client)):
            return run, "one run of this client was active", None
        if identity.continues and identity.directory and (run := self._only_run("system", self._fingerprint.system)):
            return run, "has the preamble and directory of one active run", None
        return None, "nothing ties it to an earlier request", None

    def _classify(self, run: int | None, evidence: str, ancestor: int | None) -> Placement:
        identity = self._identity
        if self._fingerprint.thread is None:
            return Placement(run, "unknown", f"{evidence}; it has no messages")
        parent = self._parent(run, ancestor) if identity.continues else None
        if identity.purpose != "main":
            return Placement(run, identity.purpose, evidence, parent if identity.purpose == "subagent" else None)
        anonymous = not (identity.session or self._tag)
        twins = [
            twin for twin in self._linked("thread", self._fingerprint.thread) if anonymous or self._run_of(twin) == run
        ]
        twins = [twin for twin in twins if self._row(twin).model == self._arrival.model]
        for twin in twins if anonymous else twins[:1]:
            if self._may_be_retried(twin, anonymous=anonymous):
                return Placement(self._run_of(twin), "retry", f"repeats request {twin}, which did not end well", twin)
        has_examples = self._fingerprint.ancestors and not self._fingerprint.last_call and not ancestor
        if has_examples and not (run and self._linked("first", str(run))):
            return Placement(run, "first", f"{evidence}; its earlier turns are taken for examples")
        if identity.continues:
            return Placement(run, "turn" if run else "unknown", evidence, parent)
        if anonymous and (unfinished := next((twin for twin in twins if not self._ending(twin)), None)):
            return Placement(None, "unknown", f"the same as request {unfinished}, still in flight: a retry or a rerun")
        if not (firsts := self._linked("first", str(run)) if run else []):
            return Placement(run, "first", evidence)
        previous = self._linked("line", f"{run} None")[0]
        if identity.session and self._may_be_retried(previous, anonymous=False):
            return Placement(
                run, "retry", f"{evidence}; a rewrite of request {previous}, which did not end well", previous
            )
        return Placement(run, "unknown", f"{evidence}; it has no history, and request {firsts[-1]} began the run")

    def _may_be_retried(self, request: int, *, anonymous: bool) -> bool:
        ending = self._ending(request)
        if not anonymous:
            return ending is None or ending.outcome != "ok"
        if ending is None or ending.outcome == "ok" or (ending.outcome == "rejected" and ending.status != 429):
            return False
        return self._arrival.time - ending.time < RETRY_SECONDS and not requests.has_child(self._ledger, request)

    def _ancestor(self) -> int | None:
        """Twin runs of one task send the same messages, so a tool call's id is the better evidence."""
        if len(by_call := self._linked("call", self._fingerprint.last_call)) == 1:
            return self._linked("line", f"{self._run_of(by_call[0])} None", 1)[0]
        for thread in self._fingerprint.ancestors:
            answered = [r for r in self._linked("thread", thread) if (e := self._ending(r)) and e.outcome == "ok"]
            if answered:
                return next(
                    (request for request in answered if not requests.has_child(self._ledger, request)), answered[0]
                )
        return None

    def _parent(self, run: int | None, ancestor: int | None) -> int | None:
        known_client = self._identity.session or self._identity.directory
        if not ancestor or self._run_of(ancestor) != run:
            ancestor = next(iter(self._linked("line", f"{run} {self._identity.agent}")), None) if known_client else None
        # A compaction replaces the history, so nothing after it extends what came before.
        return None if ancestor and self._row(ancestor).kind == "compaction" else ancestor

    def _start_run(self) -> int:
        """Once a tag is reused, the bare name would stand for the wrong run, so every use gets a number."""
        ledger, stem = self._ledger, self._tag or f"run-{self._request}"
        numbered = (f"{stem}.{number}" for number in itertools.count(runs.count_numbered(ledger, stem) + 1))
        free = (name for name in numbered if not runs.named(ledger, name))
        if earlier := runs.named(ledger, stem):
            runs.rename(ledger, earlier, next(free))
        runs.add(ledger, self._request, next(free) if requests.has_tag(ledger, "run", self._tag) else stem)
        return self._request

    def _key(self, kind: str, value: str) -> bytes:
        client, tag = self._identity.client * (kind != "any client"), None if kind == "any tag" else self._tag
        scope = (self._arrival.source, client, tag, kind, value)
        return hashlib.sha256(repr(scope).encode()).digest()[:12]

    def _link(self, kind: str, value: str | None) -> None:
        if value:
            runs.link(self._ledger, self._key(kind, value), self._request)

    def _linked(self, kind: str, value: str | None, limit: int = 16) -> list[int]:
        return runs.linked(self._ledger, self._key(kind, value), limit) if value else []

    def _latest_run(self, kind: str, value: str | None) -> int | None:
        return next(map(self._run_of, self._linked(kind, value, 1)), None)

    def _only_run(self, kind: str, value: str | None) -> int | None:
        """The newest run linked to this value, if it was heard from lately and no other was since it started."""
        found = sorted(set(map(self._run_of, self._linked(kind, value))))
        if not found or self._arrival.time - self._last_heard(found[-1]) > ACTIVE_SECONDS:
            return None
        started = self._row(found[-1]).time
        return None if any(self._last_heard(other) > started for other in found[:-1]) else found[-1]

    def _last_heard(self, run: int) -> float:
        ending = self._ending(next(requests.newest_first(self._ledger, run)).id)
        return ending.time if ending else self._arrival.time

    def _row(self, request: int) -> Request:
        return requests.get(self._ledger, request)

    def _run_of(self, request: int) -> int:
        return self._row(request).run

    def _ending(self, request: int) -> Ending | None:
        return facts.ending_before(self._ledger, request, self._seq)


def _is_agent(identity: Identity) -> bool:
    return bool(identity.session or client_named(identity.client).name)
