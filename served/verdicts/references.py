"""Holds each request that starts a conversation to a reference, in the order in which they arrived.

All that a series remembers is in the standing of its latest run, so judging can start again from any run.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from served.config.schema import AlarmConfig
from served.prompt.places import Places
from served.verdicts.findings import Acceptance, Finding, Seen


class Standing(Struct, kw_only=True, frozen=True, omit_defaults=True):
    request: int
    reference: int
    accepted: tuple[int, ...] = ()  # the decisions that moved the reference here
    sibling: int | None = None  # a reference on another model, which supplies the names of files, skills and servers
    outside: tuple[str, ...] = ()  # what the series has carried from outside the project since its first run
    places: Places = {}
    samples: tuple[int, ...] | None = None  # other tasks, while there are too few to learn the places from
    waiting: tuple[int, ...] = ()  # requests that can be judged only then
    recent: tuple[tuple[int, int], ...] = ()  # the latest tasks, each with its latest request
    is_staying: bool = False  # it has text beside its task that has stayed
    task: int = 0  # the first request that had its task
    mark: int | None = None  # the hash of a sentence of that
    same_task: int | None = None  # the clean run of it that this one was compared with
    tokens: int = 0  # of its preamble
    expected: int = 0  # as its alarm has it
    growth: int = 0  # against what it was compared with
    previous: int | None = None
    step: str = ""  # how it differs from that one, however little

    @property
    def kinds_of_task(self) -> Places:
        """The places that are whole kinds of item, and so hold under any reference."""
        return {kind: spans for kind, spans in self.places.items() if not spans}


class Past(Protocol):
    """The requests that were held to one series' references before this one."""

    def seen(self, request: int) -> Seen: ...
    def findings(self, request: int) -> list[Finding]: ...
    def accepted_since(self, request: int) -> list[Finding]: ...
    def before(self, request: int) -> Iterator[Standing]: ...
    def of_task(self, reference: int, tag: str | None, marks: Iterable[int]) -> list[Standing]: ...
    def on_other_models(self, request: int) -> list[Standing]: ...


class Held(NamedTuple):
    standing: Standing
    findings: list[Finding]  # some may be about earlier requests


Compare = Callable[[Seen, Standing, Past, AlarmConfig], Held]


def hold(seen: Seen, compare: Compare, past: Past, config: AlarmConfig, acceptances: Sequence[Acceptance]) -> Held:
    last = next(past.before(seen.id), None)
    state = _moved(last, seen, past, acceptances) if last else Standing(request=0, reference=seen.id)
    standing, findings = compare(seen, state, past, config)
    carried = {finding.accepted for finding in past.findings(last.request)} if last else set()

    def judged(finding: Finding) -> Finding:
        finding = replace(finding, request=finding.request or seen.id, series=seen.series)
        for each in acceptances:
            is_next = each.decision not in state.accepted and (
                state.request <= each.through or each.decision in carried
            )
            if each.covers(finding, is_next=is_next and bool(last) if finding.reference else None):
                return replace(finding, accepted=each.decision)
        return finding

    return Held(replace(standing, request=seen.id), list(map(judged, findings)))


def _moved(last: Standing, seen: Seen, past: Past, acceptances: Sequence[Acceptance]) -> Standing:
    """After an acceptance the series' latest run is the reference, unless it has a change that was not accepted."""
    made = {each.decision for each in acceptances if each.through < seen.id} - set(last.accepted)
    accepted = [f for f in past.accepted_since(last.reference) if f.accepted in made and f.reference] if made else []
    if not accepted or any(f.reference and not f.accepted for f in past.findings(last.request)):
        return last
    since = itertools.takewhile(lambda each: each.request >= last.reference, past.before(last.request))
    earlier = [each for each in since if each.task != last.task]
    having = {finding.request for finding in accepted}
    others = list({each.task: each.request for each in earlier if each.request in having}.values())
    # With no third task yet, the next one shows whether each task brings its own text to the place that changed.
    samples = others[:2] or [each.request for each in earlier[:1] if len(last.recent) == 2]
    return Standing(
        request=last.request,
        reference=last.request,
        accepted=tuple(sorted({finding.accepted or 0 for finding in accepted})),
        outside=last.outside,
        places=last.kinds_of_task,
        samples=tuple(samples) if samples or any(last.places.values()) else None,
    )
