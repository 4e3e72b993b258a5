"""What a rule is shown, what it finds, and when an acceptance covers that."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct

from served.prompt.diff import Change, Items, items_of
from served.prompt.parts import digest, is_compared
from served.records import Condition, Ending, Part, Record
from served.runs.fingerprint import RequestFingerprint

Effect = Literal["taint", "notice", "unchecked", "off"]
Causes = dict[str, int | None]  # each with its size in tokens, where that tells one step from the next
_SAME_SIZE_TOKENS = 200  # clients wrap one file differently, and vocabularies count it differently


class Series(NamedTuple):
    """The runs that are held to one reference. A model's condition has one with no client or profile."""

    client: str
    profile: str
    model: str


@dataclass
class Seen:
    """A request that has ended."""

    record: Record
    ending: Ending
    fingerprint: RequestFingerprint
    condition: Condition | None
    parts: list[Part]

    def __post_init__(self) -> None:
        self.request, self.arrival, self.identity = self.record.request, self.record.arrival, self.fingerprint.identity
        self.id = self.request.id
        self.series = Series(self.request.client, self.arrival.tags.get("profile", ""), self.arrival.model or "")

    @cached_property
    def prompt(self) -> Items:
        return items_of(part for part in self.parts if is_compared(part.kind))


class Finding(Struct, frozen=True, omit_defaults=True):
    rule: str
    causes: tuple[str, ...]  # its own, and then others that it may be a case of, such as an upgrade of the client
    text: str
    details: tuple[str, ...] = ()
    effect: Effect = "taint"
    changes: tuple[Change, ...] = ()
    size: int | None = None
    tokens: int | None = None
    reference_tokens: int | None = None
    reference: int | None = None  # the request to compare with
    is_of_task: bool = False  # only another run of the same task could show it
    request: int = 0
    series: Series = Series("", "", "")
    accepted: int | None = None  # by this decision

    @property
    def key(self) -> str:
        return f"{self.rule} {self.effect} {self.causes[0]}"

    def is_among(self, causes: Causes) -> bool:
        own, *others = self.causes
        size = causes.get(own) or self.size or 0
        is_same = own in causes and abs(size - (self.size or size)) < max(_SAME_SIZE_TOKENS, size // 4)
        return is_same or not causes.keys().isdisjoint(others)


def cause(*words: object) -> str:
    """It names no client or model, so that one change is one alarm wherever it reaches."""
    return digest(*map(str, words))[:16]


def causes_of(findings: Iterable[Finding]) -> Causes:
    return {each: finding.size for finding in findings for each in finding.causes}


class Acceptance(Struct, frozen=True):
    decision: int
    alarms: tuple[int, ...]
    causes: Causes
    since: int  # the first request that it covers
    through: int  # the last request before it
    lasts: bool  # it also covers what comes after it
    taints: bool
    clients: tuple[str, ...]

    def covers(self, finding: Finding, *, is_next: bool | None = None) -> bool:
        """A change against a reference is covered after the decision only in each series' next run."""
        is_later = finding.series.client in self.clients if is_next is None else is_next
        is_in_time = self.since <= finding.request <= self.through or (
            self.lasts and finding.request > self.through and is_later
        )
        return is_in_time and (self.taints or finding.effect == "notice") and finding.is_among(self.causes)
