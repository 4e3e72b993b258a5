"""Decides which run a request belongs to, and what kind it is.

The run is that of its `run` tag, else of its session id, else of a reply that it continues or quotes. Any other request
starts a run, unless it is a side request, which joins the run that has its task.
"""

from collections import Counter
from functools import cached_property

from msgspec.structs import replace

from served.prompt.parts import digest
from served.records import MAIN_KINDS, Arrival, Kind
from served.runs.earlier import Earlier, Known
from served.runs.fingerprint import Placement, RequestFingerprint, marks_in
from served.runs.likeness import has_its_task, is_apart, lacks_tools, share_quoted, system_in_common, task_in_common
from served.wire.conversation import Conversation

ACTIVE_SECONDS = 3600  # after this much silence a run is over, unless a request goes on with its history
RETRY_SECONDS = 120  # a client with no id retries within this; a later identical request is a rerun
_SUMMARISED_REPLIES = 3
_UNTIED = "nothing ties it to an earlier request"


class Placer:
    def __init__(self, arrival: Arrival, own: RequestFingerprint, said: Conversation, earlier: Earlier) -> None:
        self._arrival, self._own, self._identity, self._said, self._earlier = arrival, own, own.identity, said, earlier
        self._tag, self._session = arrival.tags.get("run"), self._identity.parent_session or self._identity.session
        self._named = self._named_run()
        self._evidence = " and ".join(["run tag"] * bool(self._tag) + ["client id"] * bool(self._session))

    def place(self) -> Placement:
        if self._own.thread is None:
            return Placement(self._named, "unknown", f"{self._evidence or _UNTIED}; it has no messages")
        placed = self._retry() or (self._labelled() if self._identity.purpose != "main" else self._unlabelled())
        return replace(placed, evidence=self._evidence or placed.evidence) if placed.kind != "retry" else placed

    def _named_run(self) -> int | None:
        """A tag is used anew by another session of the same client, and by a new conversation after a long silence."""
        earlier, tag = self._earlier, self._tag
        for known in earlier.linked(f"session {self._session}", 1) if self._session else ():
            if not tag or any(each.request.run == known.request.run for each in earlier.linked(f"tag {tag}", 256)):
                return known.request.run
        for run in (known.request.run for known in earlier.linked(f"tag {tag}", 1)) if tag else ():
            if self._session and earlier.linked(f"session of {run} {self._identity.name}", 1):
                self._named = run
                return run if self._identity.purpose == "subagent" or self._caller() else None
            return run if self._identity.continues or self._is_active(run) else None
        return None

    def _may_join(self, known: Known) -> bool:
        return known.request.run == self._named if self._named else not self._tag

    def _is_active(self, run: int) -> bool:
        ending = self._earlier.get(next(self._earlier.of_run(run)).id).ending
        return not ending or self._arrival.time - ending.time < ACTIVE_SECONDS

    def _retry(self) -> Placement | None:
        for twin in self._earlier.linked(f"thread {self._own.thread}") if self._named or not self._evidence else ():
            request, ending = twin.request, twin.ending
            if not self._may_join(twin) or request.model != self._arrival.model or twin.has_child:
                continue
            is_due = ending and ending.outcome != "ok" and self._arrival.time - ending.time < RETRY_SECONDS
            was_refused = ending and ending.outcome == "rejected" and ending.status != 429
            if (not ending or ending.outcome != "ok") if self._named else (is_due and not was_refused):
                kind: Kind = "retry" if request.kind in MAIN_KINDS else request.kind
                evidence = f"repeats request {request.id}, which did not end well"
                root = None if request.root == request.id else request.root
                return Placement(request.run, kind, evidence, request.id, root, request.opens)
        return None

    @cached_property
    def _parent(self) -> Known | None:
        """The request whose history and reply it has. Twin trials that got the same reply go on in the same order."""
        own, votes, found = self._own, Counter[int](), dict[int, Known]()
        links = [f"thread {thread}" for thread in own.ancestors[:1]]
        links += [f"call {own.last_call}"] * bool(own.last_call) + [f"reply {own.last_reply}"] * bool(own.last_reply)
        for group in (links, [f"thread {thread}" for thread in own.ancestors[1:]]):
            for known in (each for link in group for each in self._earlier.linked(link)):
                if known.ending and known.ending.outcome == "ok" and self._may_join(known):
                    votes[known.request.id] += 1
                    found[known.request.id] = known
            if found:
                break

        def rank(known: Known) -> tuple[int, bool, bool, int]:
            number, is_recent = known.request.id, self._arrival.time - known.request.time < RETRY_SECONDS
            return votes[number], not known.has_child, is_recent, -number if is_recent else number

        return max(found.values(), key=rank, default=None)

    @cached_property
    def _marks(self) -> set[str]:
        return marks_in("\n".join(block.text for message in self._said.messages for block in message.blocks))

    def _quotes(self, known: Known) -> list[bool]:
        """For the text of its reply, and then for each call."""
        return [len(self._marks.intersection(p)) >= min(2, len(p) or 1) for p in known.fingerprint.passages] or [False]

    @cached_property
    def _quoted(self) -> list[tuple[Known, bool]]:
        """The replies that it quotes of the active run that it quotes most, each with whether it quotes only calls."""
        found, counts = [], Counter[int]()
        for known in filter(self._may_join, self._earlier.having_any(self._marks)):
            if any(quotes := self._quotes(known)):
                found.append((known, not quotes[0]))
                counts[known.request.run] += sum(quotes)
        run = next((run for run, _ in counts.most_common() if self._is_active(run)), None)
        return [each for each in found if each[0].request.run == run]

    def _caller(self) -> Known | None:
        """The request whose reply gave it its task, and still waits for the result."""
        for known in (known for known, is_call in self._quoted if is_call and not known.has_child):
            main = self._text(self._first_of(known))
            if (
                self._is_other_agent(main)
                or share_quoted(self._said, main, self._earlier.reply(known.request.id)) > 0.5
            ):
                return known
        return None

    def _is_other_agent(self, main: Conversation) -> bool:
        has_other_prompt = main.head_text != self._said.head_text and system_in_common(self._said, main) < 0.5
        return lacks_tools(self._said, main) or (has_other_prompt and self._said.messages[0].role == "system")

    def _grown_from(self) -> Known | None:
        """For a client that keeps its history in one message: the request whose reply has been added to that."""
        text = self._said.messages[-1].text if self._identity.learns and self._said.messages else ""
        for known in self._earlier.linked(f"answered {self._identity.name}", 8) if self._own.last_said and text else ():
            length, start = known.fingerprint.last_said or (0, "")
            if self._may_join(known) and not known.has_child and known.fingerprint.opening == self._own.opening:
                is_extended = digest(text[:length])[:16] == start
                if (is_extended or self._named) and (reply := self._earlier.reply(known.request.id)):
                    before = "".join(message.text for message in self._text(known).messages[-1:])
                    if text.count(said := reply.text.strip()) > before.count(said):
                        return known
        return None

    @cached_property
    def _active_firsts(self) -> list[Known]:
        """Of this client's runs, the one that was heard from last first."""
        runs = [] if self._evidence else self._earlier.linked(f"run of {self._identity.name}", 32)
        latest = sorted((next(self._earlier.of_run(each.request.run)) for each in runs), key=lambda each: -each.id)
        return [self._earlier.first(each.run) for each in latest if self._is_active(each.run)]

    def _text(self, known: Known) -> Conversation:
        return self._earlier.conversation(known.request.id)

    def _labelled(self) -> Placement:
        """The client says that it is a side request, a sub-agent's or a compaction."""
        identity, parent = self._identity, self._parent
        assert identity.purpose != "main"
        if identity.purpose == "subagent" and (last := parent or (self._previous() if identity.agent else None)):
            return self._going_on(last, "subagent")
        source = self._named or parent or (self._quoted[0][0] if self._quoted and not self._session else None)
        root = parent.request.root if parent else None
        if isinstance(source, Known):
            return Placement(source.request.run, identity.purpose, f"quotes reply {source.request.id}", root=root)

        def nearness(first: Known) -> tuple[float, bool]:
            is_there = first.fingerprint.identity.directory == identity.directory
            return round(task_in_common(self._said, self._text(first)) - 0.25), is_there

        nearest = max(self._active_firsts, key=nearness, default=None)
        evidence = "the nearest active run, by task and directory" if nearest else "no run is active"
        return Placement(source or (nearest and nearest.request.run), identity.purpose, evidence, root=root)

    def _previous(self) -> Known | None:
        """For a history that fits no reply: its agent's latest request, or a compaction that waits to be used."""
        if self._named:
            return next(iter(self._earlier.linked(f"line {self._named} {self._identity.agent}", 1)), None)
        alike = (first.request.run for first in self._active_firsts if first.fingerprint.system == self._own.system)
        latest = (next(self._earlier.of_run(run)) for run in alike)
        return next((self._earlier.get(each.id) for each in latest if each.kind == "compaction"), None)

    def _going_on(self, parent: Known, kind: Kind) -> Placement:
        request = parent.request
        if request.kind == "compaction" and kind == "turn":  # the history is replaced, so it extends nothing
            return Placement(request.run, kind, f"follows request {request.id}", root=self._main_root(request.run))
        return Placement(request.run, kind, f"continues request {request.id}", request.id, request.root)

    def _main_root(self, run: int) -> int:
        return self._earlier.first(run).request.id

    def _unlabelled(self) -> Placement:
        if parent := self._parent:
            return self._continuing(parent)
        if parent := self._grown_from():
            is_summary = self._own.size < parent.fingerprint.size / 2
            return (
                self._handed_over(parent)
                if is_summary
                else self._going_on(parent, "turn" if parent.request.kind in MAIN_KINDS else parent.request.kind)
            )
        if (self._identity.learns or not self._session) and self._quoted and (placed := self._quoting()):
            return placed
        previous, own = self._previous() if self._identity.continues else None, self._own
        is_asking = bool(self._said.messages) and self._said.messages[-1].role == "user"
        has_examples = self._identity.learns and self._said.has_history and (is_asking or not own.last_call)
        if previous and self._first_of(previous).fingerprint.identity.name == self._identity.name:
            is_same_start = has_examples and own.ancestors == self._first_of(previous).fingerprint.ancestors
            return self._starting() if is_same_start else self._continuing(previous)
        if self._identity.continues and not has_examples:
            return Placement(self._named, "unknown", _UNTIED)
        return self._starting()

    def _first_of(self, known: Known) -> Known:
        return self._earlier.first(known.request.run)

    def _continuing(self, parent: Known) -> Placement:
        request, own = parent.request, self._own
        first = self._first_of(parent)
        if request.kind == "subagent" or first.fingerprint.identity.name != self._identity.name:
            return self._going_on(parent, "subagent" if request.kind == "subagent" else "side")
        latest = self._earlier.get(next(self._earlier.of_run(request.run)).id)
        is_rewritten = own.ancestors[:1] != (parent.fingerprint.thread,)
        if not self._identity.learns:
            if is_rewritten and latest.request.kind == "compaction":  # a summary, and then the last turns as they were
                return self._going_on(latest, "turn")
            return self._going_on(parent, "side" if request.kind == "side" and not request.opens else "turn")
        may_be_side = request.kind != "side" or request.root != first.request.id
        # A side request with the main agent's history that is then continued is the main agent, changed for good.
        if may_be_side and own.system != first.fingerprint.system:
            if is_apart(self._said, main := self._text(first)):
                return replace(self._going_on(parent, "side"), parent=None)
            if lacks_tools(self._said, main) and system_in_common(self._said, main) < 0.5:
                return Placement(request.run, "subagent", f"has the history of request {request.id}")
        if is_rewritten and (latest != parent or request.kind == "side") and self._quotes(latest)[0]:
            return self._handed_over(latest)
        return self._going_on(parent, "turn")

    def _handed_over(self, summary: Known) -> Placement:
        """It goes on from this request's reply, which has replaced its history unless that is all still there."""
        request, root = summary.request, self._main_root(summary.request.run)
        if request.kind in MAIN_KINDS and (self._own.size >= summary.fingerprint.size or request.kind == "first"):
            return self._going_on(summary, "turn")
        system = "\n".join(message.text for message in self._said.messages if message.role == "system")
        is_in_system = request.kind not in MAIN_KINDS and marks_in(system).intersection(summary.fingerprint.passages[0])
        relabels: tuple[int, Kind, bool] = request.id, "compaction", request.opens
        return Placement(
            request.run, "turn", f"quotes reply {request.id}", None, None if is_in_system else root, relabels=relabels
        )

    def _quoting(self) -> Placement | None:
        newest, learns = self._quoted[0][0].request, self._identity.learns
        first = self._earlier.first(newest.run)
        main, is_own_client = self._text(first), first.fingerprint.identity.name == self._identity.name
        if first.request.kind == "side" or not is_own_client or (learns and self._is_lone_without_tools(first)):
            return self._starting(first)  # it answers another program, such as a simulated user
        if learns and is_apart(self._said, main):
            is_summary = len(self._quoted) >= _SUMMARISED_REPLIES or newest.kind == "compaction"
            return Placement(newest.run, "compaction" if is_summary else "side", f"quotes reply {newest.id}")
        if learns and (caller := self._caller()):
            return Placement(newest.run, "subagent", f"a call in reply {caller.request.id} gave it its task")
        summary = next((known for known, is_call in self._quoted if not is_call and not known.has_child), None)
        if not summary or (self._session and not self._named):
            return None
        if learns and self._is_other_agent(main):
            return Placement(newest.run, "subagent", f"quotes reply {summary.request.id}")
        # A new trial may quote the last one too, from a memory. It has a task of its own.
        is_sum = summary.request.kind not in MAIN_KINDS or has_its_task(self._said, main)
        is_sum = is_sum or share_quoted(self._said, main, self._earlier.reply(summary.request.id)) > 0.5
        return self._handed_over(summary) if is_sum or self._identity.continues else None

    def _starting(self, first: Known | None = None) -> Placement:
        """It starts a conversation, so it is held to a reference whatever it is called."""
        identity, own, earlier = self._identity, self._own, self._earlier
        first = first or (earlier.first(self._named) if self._named else self._with_its_task())
        is_usual_side = (
            identity.learns and not own.has_tools and earlier.linked(f"side {identity.name} {own.opening}", 1)
        )
        if not first or (first.request.kind == "side" and not first.request.opens):
            run, evidence = (
                first and first.request.run,
                "has its task" if first else _UNTIED,
            )
            return Placement(run, "side", evidence) if is_usual_side else Placement(run, "first", evidence, opens=True)
        run, number, theirs = first.request.run, first.request.id, first.fingerprint
        if theirs.identity.name != identity.name:  # another program, such as the harness's test of the URL
            if first.has_child or self._rank(own, self._said) <= self._rank(theirs, self._text(first)):
                return Placement(run, "side", "quotes its reply", opens=True)
            return Placement(run, "first", "quotes its reply", opens=True, relabels=(number, "side", True))
        if identity.learns and is_apart(self._said, self._text(first)):
            return Placement(run, "side", "has its task")
        if identity.learns and self._is_lone_without_tools(first):
            # It stays held to the main agent's reference if it has left that, or was bound to.
            is_news = not earlier.linked(f"side {identity.name} {theirs.opening}", 1)
            stays = earlier.has_changed(number) or bool(is_news and earlier.linked(f"tools of {identity.name}", 1))
            return Placement(run, "first", "has its task", opens=True, relabels=(number, "side", stays))
        if identity.learns and lacks_tools(self._said, self._text(first)):
            return Placement(run, "subagent", "")
        previous = self._previous()
        has_failed = previous and previous.request.opens and previous.ending and previous.ending.outcome != "ok"
        if previous and has_failed and task_in_common(self._said, self._text(previous)) > 0.9:
            evidence = f"a rewrite of request {previous.request.id}, which did not end well"
            return Placement(run, "retry", evidence, previous.request.id, opens=True)
        return Placement(run, "unknown", "", opens=True)

    def _is_lone_without_tools(self, first: Known) -> bool:
        return self._own.has_tools and not first.fingerprint.has_tools and not first.has_child

    def _with_its_task(self) -> Known | None:
        """The first request of the run whose side request this is, or a side request that came before its run."""
        found = []
        forms = {each.fingerprint.form for each in self._earlier.linked(f"form of {self._identity.name}", 2)}
        for first in self._active_firsts if self._identity.learns and forms - {self._own.form} else ():
            if self._own.has_tools:
                is_pair = self._is_lone_without_tools(first)
            else:
                is_pair = first.fingerprint.system != self._own.system and is_apart(self._said, self._text(first))
                alike = self._earlier.linked(f"side {self._identity.name} {self._own.opening}") if is_pair else ()
                is_pair = is_pair and all(each.request.run != first.request.run for each in alike)
            found += [(task_in_common(self._said, self._text(first)), first)] if is_pair else []
        share, first_found = max(found, key=lambda each: each[0], default=(0, None))
        return first_found if share >= 0.5 else None

    @staticmethod
    def _rank(fingerprint: RequestFingerprint, said: Conversation) -> tuple[bool, bool, int]:
        """Of two programs under one tag, the run is that of the one which is more like an agent."""
        is_agent = fingerprint.has_tools or not fingerprint.identity.learns
        size = 0 if is_agent else sum(len(message.text) for message in said.messages)
        return is_agent, fingerprint.identity.client != "curl", size
