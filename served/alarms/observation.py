"""What a rule is shown: one request, and through it the rest of the ledger. Nothing here writes."""

import functools
import itertools
from collections.abc import Callable
from functools import cached_property

from served.alarms import drift
from served.analysis.parsing import sections_of
from served.analysis.timeline import Phase, split_wall_time
from served.analysis.variables import shapes_result
from served.ledger import alarms, facts, fingerprints, parts, references, requests
from served.ledger.alarms import Alarm
from served.ledger.fingerprints import RequestFingerprint
from served.ledger.references import Reference, Scope, Series
from served.ledger.requests import Record
from served.ledger.store import Ledger
from served.prompt.client import Client
from served.prompt.clients import client_named
from served.prompt.diff import Item, Items, items_of, key_of
from served.prompt.parts import is_steady, stable_text
from served.prompt.scaffold import FREE_KINDS, Scaffold, Unit, units_of
from served.prompt.sections import Section
from served.records import MAIN_KINDS, Condition, Ending, Part


class History:
    """The ledger, for one pass of the alarm job. A reference is read once, however many runs are held to it."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.observe = functools.lru_cache(maxsize=64)(lambda request: Observation(self, request))
        self.records_of = functools.lru_cache(maxsize=32)(functools.partial(requests.records_of, ledger))
        self.scaffold = functools.lru_cache(maxsize=16)(self._scaffold)
        self.leaders: dict[tuple[int, str | None], int] = {}  # by run and agent
        self.heads: dict[int, int] = {}  # by run, the request that stands for it

    def _scaffold(self, reference: int, samples: tuple[int, ...]) -> Scaffold:
        return Scaffold(self.observe(reference).units, filter(None, (self.observe(each).units for each in samples)))


class Observation:
    """A request that has ended. What is costly is read only when a rule asks for it."""

    def __init__(self, history: History, request: int) -> None:
        self._history, self._ledger, self.id = history, history.ledger, request
        self.record = requests.record(history.ledger, request)
        self.request, self.arrival, _, self._ended_seq = self.record
        self.run, self.kind = self.request.run, self.request.kind

    def other(self, request: int) -> "Observation":
        return self if request == self.id else self._history.observe(request)

    @cached_property
    def ending(self) -> Ending:
        return facts.get(self._ledger, Ending, self.id)

    @cached_property
    def condition(self) -> Condition | None:
        return facts.condition_of(self._ledger, self.ending)

    @cached_property
    def parts(self) -> list[Part]:
        return parts.of(self._ledger, self.id)

    @cached_property
    def sections(self) -> list[Section]:
        return sections_of(self._ledger, self.id) or []

    @cached_property
    def fingerprint(self) -> RequestFingerprint:
        return fingerprints.get(self._ledger, self.id)

    @property
    def opens(self) -> bool:
        return self.request.opens and bool(self.parts)

    @property
    def has_final_counts(self) -> bool:
        """False where they are estimates, and this model's other requests may have exact ones."""
        has_no_vocabulary = self.condition is not None and self.condition.vocabulary_sha256 is None
        return has_no_vocabulary or not any(part.estimated for part in self.parts)

    @cached_property
    def _head(self) -> "Observation":
        if self.request.opens:
            return self
        if self.run not in self._history.heads:
            self._history.heads[self.run] = requests.first_of(self._ledger, self.run).id
        return self.other(self._history.heads[self.run])

    @property
    def first(self) -> "Observation | None":
        """The first request of its run, if that has ended."""
        return self._head if self._head.opens else None

    @property
    def parent(self) -> "Observation | None":
        return self.other(self.request.parent) if self.request.parent else None

    @cached_property
    def leader(self) -> "Observation | None":
        """The first request of the same agent that shaped the result. None unless this one did."""
        if not shapes_result(self.record):
            return None
        agent, leaders = self.fingerprint.identity.agent, self._history.leaders
        if (self.run, agent) not in leaders:
            peers = requests.of_kinds(self._ledger, self.run, ("subagent",) if self.kind == "subagent" else MAIN_KINDS)
            ids = (peer.request.id for peer in peers if shapes_result(peer))
            leaders[self.run, agent] = next(n for n in ids if fingerprints.get(self._ledger, n).identity.agent == agent)
        return self.other(leaders[self.run, agent])

    @property
    def run_model(self) -> str | None:
        return self._head.arrival.model if self._head.request.opens else None

    @property
    def series(self) -> Series:
        """That of its run, whatever its own client, tags and model are."""
        head = self._head
        return Series(
            head.request.client, head.arrival.tags.get("profile", ""), head.arrival.model or self.arrival.model or ""
        )

    @cached_property
    def _texts(self) -> dict[str, str]:
        items, texts = items_of(self.parts), dict[str, str]()
        for part, section in zip(self.parts, self.sections, strict=False):
            if is_steady(part.kind):
                digest = items[key_of(part)].digest
                texts[digest] = f"{texts.get(digest, '')}\n{stable_text(section, self.fingerprint.identity)}"
        return texts

    @cached_property
    def units(self) -> list[Unit]:
        """Its text that has no name."""
        return units_of(
            zip(self.sections, (part.tokens for part in self.parts), strict=False), self.fingerprint.identity
        )

    def scaffold(self, reference: int, samples: tuple[int, ...]) -> Scaffold:
        return self._history.scaffold(reference, samples)

    @property
    def client(self) -> Client:
        return client_named(self.fingerprint.identity.client)

    @property
    def task(self) -> str | None:
        return self.arrival.tags.get("task")

    @property
    def is_sibling_client(self) -> bool:
        return self.request.client != self.fingerprint.identity.name

    @property
    def project_tokens(self) -> int:
        return drift.size(self.held(Scope("files")))

    def held(self, scope: Scope) -> Items:
        """Its parts that are held to a reference of this scope. Text with no name may be the scaffold's business."""
        learns = self.fingerprint.identity.learns
        return drift.held((part for part in self.parts if not (learns and part.kind in FREE_KINDS)), scope)

    def texts_with(self, *others: "Observation") -> Callable[[Item], str | None]:
        """Finds the text of an item of any of these requests."""
        return lambda item: next(
            (each._texts[item.digest] for each in (*others, self) if item.digest in each._texts), None
        )

    def reference(self, series: Series, scope: Scope) -> Reference | None:
        """None also where its request has turned out to be a side request."""
        found = references.find(self._ledger, series, scope)
        return found if found and (scope.kind == "condition" or self.other(found.request).kind != "side") else None

    def references_of_untagged_files(self) -> list[Reference]:
        return references.of_untagged_files(self._ledger, self.series)

    def references_on_any_model(self) -> list[Reference]:
        return references.shared_on_any_model(self._ledger, self.series)

    def firing(self, rule: str, series: Series, scope: Scope) -> list[Alarm]:
        return [alarm for alarm in alarms.firing(self._ledger, series) if (alarm.rule, alarm.scope) == (rule, scope)]

    def silenced_by(self, cause: str, series: Series) -> int | None:
        """An alarm with this cause that was accepted while it fired, of this series if there is one."""
        found = alarms.with_cause(self._ledger, cause, "accepted")
        accepted = (a for a in found if a.accepted_from == "firing" and a.scope.kind in ("opening", "run"))
        return min(((alarm.series != series, alarm.id) for alarm in accepted), default=(False, None))[1]

    def recent_kinds(self, count: int) -> list[str]:
        """Of this request and those before it in its run, side requests apart."""
        earlier = (r.kind for r in requests.newest_first(self._ledger, self.run) if r.id <= self.id)
        return list(itertools.islice((kind for kind in earlier if kind != "side"), count))

    def side_requests(self) -> list[Record]:
        return list(requests.of_kinds(self._ledger, self.run, ("side",)))

    def run_so_far(self) -> list[Record]:
        """Its requests that had ended when this one did."""
        return [r for r in self._history.records_of(self.run) if r.ended_seq and r.ended_seq <= (self._ended_seq or 0)]

    def wall_time(self, records: list[Record]) -> dict[Phase, float]:
        return split_wall_time(self._ledger, records)

    def raised_by_run(self, rule: str) -> list[Alarm]:
        return [alarm for alarm in alarms.raised_in(self._ledger, self.run) if alarm.rule == rule]
