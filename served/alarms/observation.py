"""What a rule is shown: one request, and through it the rest of the ledger. Nothing here writes."""

import functools
import itertools
from functools import cached_property

from served.analysis.parsing import sections_of
from served.ledger import alarms, facts, fingerprints, parts, references, requests
from served.ledger.alarms import Alarm
from served.ledger.fingerprints import RequestFingerprint
from served.ledger.references import Reference, Scope, Series
from served.ledger.requests import Record
from served.ledger.store import Ledger
from served.prompt.sections import Section
from served.records import Condition, Ending, Part, was_processed


class History:
    """The ledger, for one pass of the alarm job. A reference is read once, however many runs are held to it."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.observe = functools.lru_cache(maxsize=64)(lambda request: Observation(self, request))
        self.spent_tokens: dict[int, dict[int, int]] = {}  # by run and request


class Observation:
    """A request that has ended. What is costly is read only when a rule asks for it."""

    def __init__(self, history: History, request: int) -> None:
        self._history, self._ledger, self.id = history, history.ledger, request
        self.request, self.arrival, _, self._ended_seq = requests.record(history.ledger, request)
        self.run, self.kind = self.request.run, self.request.kind

    def other(self, request: int) -> "Observation":
        return self._history.observe(request)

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

    @cached_property
    def run_model(self) -> str | None:
        first = requests.first_of(self._ledger, self.run)
        return first.model if first.opens else None

    @cached_property
    def series(self) -> Series:
        """A side request may go to another model. What is found in it belongs to its run's series."""
        model = (self.run_model if self.kind == "side" else None) or self.arrival.model or ""
        return Series(self.request.client, self.arrival.tags.get("profile", ""), model)

    def reference(self, series: Series, scope: Scope) -> Reference | None:
        return references.find(self._ledger, series, scope)

    def references_of_untagged_files(self) -> list[Reference]:
        return references.of_untagged_files(self._ledger, self.series)

    def references_on_any_model(self) -> list[Reference]:
        return references.shared_on_any_model(self._ledger, self.series)

    def firing(self, rule: str, series: Series, scope: Scope) -> list[Alarm]:
        return [alarm for alarm in alarms.firing(self._ledger, series) if (alarm.rule, alarm.scope) == (rule, scope)]

    def recent_kinds(self, count: int) -> list[str]:
        """Of this request and those before it in its run, side requests apart."""
        earlier = (r.kind for r in requests.newest_first(self._ledger, self.run) if r.id <= self.id)
        return list(itertools.islice((kind for kind in earlier if kind != "side"), count))

    def side_requests(self) -> list[Record]:
        return [requests.record(self._ledger, side.id) for side in requests.sides_of(self._ledger, self.run)]

    def run_tokens(self) -> int:
        """Computed and generated in the run so far. Cached tokens cost nothing."""
        spent = self._history.spent_tokens.setdefault(self.run, {})
        for record in (
            [requests.record(self._ledger, self.id)] if spent else requests.records_of(self._ledger, self.run)
        ):
            if record.ending and (record.ended_seq or 0) <= (self._ended_seq or 0):
                counts = record.ending.counts
                tokens = (counts.prompt_tokens or 0) - (counts.cached_tokens or 0) + (counts.output_tokens or 0)
                spent[record.request.id] = tokens * was_processed(record.arrival.api, record.ending.outcome)
        return sum(spent.values())
