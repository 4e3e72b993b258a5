"""What a rule is shown, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass

from served.config.schema import AlarmConfig
from served.prompt.sections import Section
from served.records import Arrival, Condition, Ending, Miss, Part


@dataclass(frozen=True)
class Observation:
    """One finished request. What is costly to fetch is a function, which only a rule that needs it calls."""

    request: int
    run: int
    kind: str
    opens: bool
    arrival: Arrival
    ending: Ending
    condition: Condition | None
    miss: Miss | None
    parts: Callable[[], list[Part]]
    sections: Callable[[], list[Section]]
    recent_kinds: Callable[[], list[str]]
    needless_swap: Callable[[], tuple[str, str] | None]  # by a side request of this run: (loaded, unloaded)
    run_tokens: Callable[[], int]
    outside_from_the_start: Callable[[], set[str]]  # the keys of such parts


@dataclass(frozen=True)
class Finding:
    key: str  # findings with one key are one alarm
    text: str
    details: tuple[str, ...] = ()
    tokens: int | None = None
    reference_tokens: int | None = None
    reference: int | None = None  # the request to compare with


@dataclass(frozen=True)
class Rule:
    name: str
    check: Callable[[Observation, AlarmConfig], Finding | None]
    at_opening: bool  # judged on a run's first request alone, and not on all of them
