"""Decides which run a request belongs to, and what kind it is."""

import itertools
from typing import NamedTuple

from served.analysis.families import is_bare, is_same_program
from served.analysis.links import ACTIVE_SECONDS, Links
from served.ledger import facts, fingerprints, requests, runs
from served.ledger.fingerprints import RequestFingerprint
from served.ledger.requests import Request
from served.ledger.store import Ledger
from served.prompt.client import Identity
from served.prompt.clients import client_named
from served.records import Arrival, Ending, Kind

RETRY_SECONDS = 120  # a client with no id retries within this; a later identical request is a rerun
HELPER_SECONDS = 60
_MAX_PROGRAMS = 32  # behind one User-Agent
_BY_HAND = ("curl", "wget", "httpie")


class Placement(NamedTuple):
    run: int | None  # None starts one
    kind: Kind
    evidence: str
    parent: int | None = None  # the request whose prompt it should extend
    agent: str | None = None  # for a sub-agent that has no id of its own


class Grouper:
    def __init__(
        self, ledger: Ledger, request: int, seq: int, arrival: Arrival, fingerprint: RequestFingerprint
    ) -> None:
        self._ledger, self._request, self._arrival = ledger, request, arrival
        self._fingerprint, self._identity = fingerprint, fingerprint.identity
        self._links = links = Links(ledger, seq, arrival, self._identity.name)
        self._session = self._identity.parent_session or self._identity.session
        # A request with no `run` tag stays in the run that its session is in.
        if not links.tag and (run := links.latest_run("any tag", self._session)):
            links.tag = facts.get(ledger, Arrival, run).tags.get("run")

    def place(self) -> str | None:
        """Lists the request, and leaves the links by which later requests find this one. Returns its sub-agent's id."""
        links, own, identity, arrival = self._links, self._fingerprint, self._identity, self._arrival
        placed = self._stray() or self._classify(*self._find_run())
        opens, run = self._opens(placed), placed.run or self._start_run()
        agent = identity.agent or placed.agent or (f"agent-{self._request}" if placed.kind == "subagent" else None)
        new_links = {
            "thread": own.thread,
            "session": identity.session,
            "any tag": identity.session,
            "tag": links.tag if run == self._request else None,
            "any client": links.tag if run == self._request else None,
            "line": None if placed.kind == "side" else f"{run} {agent}",
            "first": str(run) if opens else None,
        }
        if not identity.session and opens:
            new_links |= {"task": own.task, "client": identity.name, "directory": identity.directory}
        for kind, value in new_links.items():
            links.add(kind, value, self._request)
        if not identity.session and placed.kind not in ("side", "subagent"):
            links.add("system", own.system, self._request)
            for asked in own.asked:
                links.add("asked", asked, self._request)
        if identity.session and run == self._request:
            runs.link(self._ledger, runs.session_key(identity.session), run)
        client = self._client_name(placed, opens=opens)
        row = Request(
            self._request, arrival.time, run, placed.kind, client, arrival.model, placed.evidence, placed.parent, opens
        )
        requests.add(self._ledger, row, arrival.tags)
        return agent

    def link_reply(self, ending: Ending) -> None:
        if ending.calls and not self._identity.session and self._identity.purpose in ("main", "subagent"):
            self._links.add("call", ending.calls[-1][0][:200], self._request)
        for text in self._fingerprint.delegates:
            self._links.add("delegates", text, self._request)

    def _opens(self, placed: Placement) -> bool:
        if placed.kind == "retry" and placed.parent and self._links.row(placed.parent).opens:
            ending = self._links.ending(placed.parent)  # one that reached no model could not be judged in full
            return not (ending and ending.launch)
        is_fresh = bool(self._fingerprint.thread) and not self._identity.continues
        return placed.kind == "first" or (
            placed.kind == "unknown" and (is_fresh or self._has_examples) and bool(placed.run)
        )

    @property
    def _has_examples(self) -> bool:
        return self._fingerprint.has_replies and not self._fingerprint.last_call

    def _fingerprint_of(self, request: int) -> RequestFingerprint:
        return fingerprints.get(self._ledger, request)

    def _client_name(self, placed: Placement, *, opens: bool) -> str:
        """Programs that share a library's User-Agent are numbered in the order in which they came."""
        identity, own, links = self._identity, self._fingerprint, self._links
        if not identity.learns or not own.thread:
            return identity.name
        if not opens:
            first = requests.first_of(self._ledger, placed.run) if placed.run else None
            return (
                first.client
                if first and self._fingerprint_of(first.id).identity.name == identity.name
                else identity.name
            )
        founders = [each for each in links.find("family", identity.name, _MAX_PROGRAMS)[::-1] if links.row(each).opens]
        founder = next((each for each in founders if is_same_program(self._fingerprint_of(each), own)), None)
        if founder and own.user_marks != self._fingerprint_of(founder).user_marks:
            links.add("scaffolded", str(founder), founder)
        bare = (
            f
            for f in founders
            if is_bare(own) and is_bare(self._fingerprint_of(f)) and not links.find("scaffolded", str(f))
        )
        if founder := founder or next(bare, None) or (founders[-1] if len(founders) == _MAX_PROGRAMS else None):
            return links.row(founder).client
        links.add("family", identity.name, self._request)
        return f"{identity.name}-{len(founders) + 1}" if founders and identity.is_library else identity.name

    def _stray(self) -> Placement | None:
        """Another program's call to a run's address, such as the agent's own curl or the harness's test of the URL."""
        links, own = self._links, self._identity
        if not (run := links.latest_run("any client", links.tag)):
            return None
        first = requests.record(self._ledger, requests.first_of(self._ledger, run).id)
        owner = self._fingerprint_of(first.request.id).identity
        if owner.name == own.name or links.latest_run("session", self._session) not in (None, run):
            return None
        latest = next((r for r in requests.newest_first(self._ledger, run) if r.kind != "side"), first.request)
        if _is_agent(owner) and _is_agent(own) and (ending := links.ending(latest.id)) and not ending.calls:
            return None  # the owner is not at work, so this is no program that it has started
        sizes = ((own, self._arrival.body_bytes), (owner, first.arrival.body_bytes))
        ours, theirs = ((_is_agent(who), who.client not in _BY_HAND, size or 0) for who, size in sizes)
        if _is_agent(owner) or (latest.kind == "turn" and not _is_agent(own)) or ours <= theirs:
            return Placement(run, "side", f"run tag; the run is {owner.name}'s")
        requests.demote(self._ledger, run)  # the stray calls came first
        links.add("tag", links.tag, run)
        links.add("session", own.session, run)
        return None

    def _find_run(self) -> tuple[int | None, str, int | None]:
        links, identity, ancestor = self._links, self._identity, self._ancestor()
        tagged, caller = links.latest_run("tag", links.tag), None if ancestor else self._caller()
        if self._session:
            run = links.latest_run("session", self._session) or (tagged if identity.purpose == "subagent" else None)
            return (
                run or (caller and links.run_of(caller)),
                "run tag and client id" if links.tag else "client id",
                ancestor,
            )
        if links.tag:
            return tagged, "run tag", ancestor
        if ancestor or caller:
            earlier = ancestor or caller or 0
            return (
                links.run_of(earlier),
                f"continues request {earlier}" if ancestor else f"a call in reply {earlier} gave it its task",
                ancestor,
            )
        return *self._guess_run(), None

    def _guess_run(self) -> tuple[int | None, str]:
        links, identity, own = self._links, self._identity, self._fingerprint
        if identity.purpose == "compaction":
            quoted = links.active_runs("task", own.task)
            if run := next(
                (run for run in quoted if links.latest_of(run).kind == "compaction"), None
            ) or links.only_run("task", own.task):
                return run, "quotes the task of one active run"
            if run := links.only_run("client", identity.name):
                return run, "one run of this client was active"
        elif identity.purpose != "main":
            for kind, value in (("task", own.task), ("directory", identity.directory), ("client", identity.name)):
                if active := links.active_runs(kind, value):
                    return active[0], f"the run with its {kind} that was heard from last"
        if identity.continues and identity.directory and (run := links.only_run("system", own.system)):
            return run, "has the preamble and directory of one active run"
        return None, "nothing ties it to an earlier request"

    def _classify(self, run: int | None, evidence: str, ancestor: int | None) -> Placement:
        links, identity, own = self._links, self._identity, self._fingerprint
        if own.thread is None:
            return Placement(run, "unknown", f"{evidence}; it has no messages")
        if (
            ancestor
            and links.row(ancestor).kind == "subagent"
            and not identity.agent
            and identity.purpose != "compaction"
        ):
            return Placement(
                links.run_of(ancestor), "subagent", evidence, ancestor, self._fingerprint_of(ancestor).identity.agent
            )
        continues = identity.continues or (ancestor is not None and not own.has_replies)
        parent = self._parent(run, ancestor) if continues else None
        if identity.purpose != "main":
            return Placement(
                run, identity.purpose, evidence, parent if identity.purpose == "subagent" and identity.agent else None
            )
        anonymous = not (identity.session or links.tag)
        twins = [twin for twin in links.find("thread", own.thread) if anonymous or links.run_of(twin) == run]
        twins = [twin for twin in twins if links.row(twin).model == self._arrival.model]
        for twin in twins if anonymous else twins[:1]:
            if self._may_be_retried(twin, anonymous=anonymous):
                kind: Kind = "retry" if (earlier := links.row(twin).kind) not in ("side", "subagent") else earlier
                return Placement(links.run_of(twin), kind, f"repeats request {twin}, which did not end well", twin)
        firsts = [each for each in links.find("first", str(run) if run else None) if links.row(each).opens]
        if identity.learns and (helper := self._helper(run, evidence, ancestor, firsts)):
            return helper
        if self._has_examples and not ancestor and not (firsts and links.row(firsts[0]).opens):
            return Placement(run, "first", f"{evidence}; its earlier turns are taken for examples")
        if (
            self._has_examples
            and not ancestor
            and identity.learns
            and own.ancestors == self._fingerprint_of(firsts[0]).ancestors
        ):
            return Placement(
                run, "unknown", f"{evidence}; it has the examples of request {firsts[0]}, and another task"
            )
        if continues:
            return Placement(run, "turn" if run else "unknown", evidence, parent)
        if not firsts:
            return Placement(run, "first", evidence)
        previous = links.find("line", f"{run} None")[0]
        if identity.session and self._may_be_retried(previous, anonymous=False):
            return Placement(
                run, "retry", f"{evidence}; a rewrite of request {previous}, which did not end well", previous
            )
        return Placement(run, "unknown", f"{evidence}; it has no history, and request {firsts[-1]} began the run")

    def _helper(self, run: int | None, evidence: str, ancestor: int | None, firsts: list[int]) -> Placement | None:
        """A sub-agent or side request of a client that does not mark them: it has a prompt of its own."""
        links, identity, own = self._links, self._identity, self._fingerprint
        kind: Kind = "subagent" if own.tool_marks else "side"
        if ancestor:
            earlier = self._fingerprint_of(ancestor)
            is_other = (
                earlier.system != own.system and earlier.tools != own.tools and earlier.thread not in own.ancestors
            )
            return Placement(run, "side", evidence) if is_other or links.row(ancestor).kind == "side" else None
        if own.last_call or not (own.system_marks or own.user_marks):
            return None
        if run and firsts and self._caller():
            return Placement(run, "subagent", evidence)
        if run and firsts and not is_same_program(first := self._fingerprint_of(firsts[-1]), own):
            is_alone = next(requests.of_kinds(self._ledger, run, ("turn",)), None) is None
            if is_alone and own.tool_marks and not first.tool_marks:  # a title came first
                requests.demote(self._ledger, run)
                links.add("helper", identity.name, firsts[-1])
                firsts.clear()
                return None
            return (
                None
                if is_bare(own) and is_bare(first) and is_alone
                else Placement(run, kind, f"{evidence}; it has another prompt")
            )
        if run is None and not identity.is_library and not self._session:
            active = links.active_runs("client", identity.name, HELPER_SECONDS)
            first = self._fingerprint_of(requests.first_of(self._ledger, active[0]).id) if active else own
            if first.tool_marks and not own.tool_marks and not is_same_program(first, own):
                return Placement(
                    active[0], "side", "it has another prompt and no tools, and this run was heard from last"
                )
        helpers = links.find("helper", identity.name) if self._session else []
        is_helper = any(is_same_program(self._fingerprint_of(each), own) for each in helpers) and not own.tool_marks
        return Placement(run, "side", f"{evidence}; it has the prompt of earlier side requests") if is_helper else None

    def _caller(self) -> int | None:
        """The request whose reply made a call that ends with the same words as this one's task."""
        if self._fingerprint.has_replies or not (self._identity.learns or self._identity.purpose == "subagent"):
            return None
        recent = [
            request
            for request in self._links.find("delegates", self._fingerprint.last_line)
            if self._arrival.time - self._links.row(request).time < ACTIVE_SECONDS
        ]
        unanswered = (
            r
            for r in recent[::-1]
            if not any(
                each.request.id > r for each in requests.of_kinds(self._ledger, self._links.run_of(r), ("subagent",))
            )
        )
        return next(unanswered, recent[0] if recent else None)

    def _may_be_retried(self, request: int, *, anonymous: bool) -> bool:
        ending = self._links.ending(request)
        if not anonymous:
            return ending is None or ending.outcome != "ok"
        if ending is None or ending.outcome == "ok" or (ending.outcome == "rejected" and ending.status != 429):
            return False
        return self._arrival.time - ending.time < RETRY_SECONDS and not requests.has_child(self._ledger, request)

    def _ancestor(self) -> int | None:
        """Twin runs of one task send the same messages, so a tool call's id is the better evidence."""
        links, own = self._links, self._fingerprint
        if len(by_call := links.find("call", own.last_call)) == 1:
            agent = self._fingerprint_of(by_call[0]).identity.agent
            return next(iter(links.find("line", f"{links.run_of(by_call[0])} {agent}", 1)), by_call[0])
        # A client that reorders its messages still has, among them, what the user said last time.
        for kind, value in (
            *(("thread", each) for each in own.ancestors),
            *(("asked", each) for each in own.asked_before),
        ):
            answered = [r for r in links.find(kind, value) if (e := links.ending(r)) and e.outcome == "ok"]
            answered = [
                r for r in answered if kind == "thread" or self._arrival.time - links.row(r).time < ACTIVE_SECONDS
            ]
            if answered:
                return next((r for r in answered if not requests.has_child(self._ledger, r)), answered[0])
        return None

    def _parent(self, run: int | None, ancestor: int | None) -> int | None:
        links, identity = self._links, self._identity
        if not ancestor or links.run_of(ancestor) != run:
            is_known = identity.session or identity.directory
            ancestor = next(iter(links.find("line", f"{run} {identity.agent}")), None) if is_known else None
        # A compaction replaces the history, so nothing after it extends what came before.
        return None if ancestor and links.row(ancestor).kind == "compaction" else ancestor

    def _start_run(self) -> int:
        """Once a name is reused, it would stand for the wrong run, so every use gets a number."""
        ledger, tag, session = self._ledger, self._links.tag, self._session or ""
        is_name = (
            client_named(self._identity.client).session_names_run and session.isprintable() and len(session) <= 200
        )
        stem = tag or (session if is_name else "") or f"run-{self._request}"
        numbered = (f"{stem}.{number}" for number in itertools.count(runs.count_numbered(ledger, stem) + 1))
        free = (name for name in numbered if not runs.named(ledger, name))
        if earlier := runs.named(ledger, stem):
            runs.rename(ledger, earlier, next(free))
        runs.add(ledger, self._request, next(free) if earlier or requests.has_tag(ledger, "run", tag) else stem)
        return self._request


def _is_agent(identity: Identity) -> bool:
    return bool(identity.session or client_named(identity.client).name)
