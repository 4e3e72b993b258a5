"""What a rule is. It reads an observation and returns a judgement, and changes nothing."""

from collections.abc import Callable
from typing import NamedTuple

from served.alarms.lifecycle import Finding, Judgement
from served.alarms.observation import Observation
from served.config.schema import AlarmConfig
from served.ledger.references import Scope

Check = Callable[[Observation, AlarmConfig], Finding | None]


class Rule(NamedTuple):
    name: str
    judge: Callable[[Observation, AlarmConfig], Judgement | None]  # None where the request tells it nothing
    keeps_reference: bool = False  # which goes on while the rule is off
    learns: bool = False  # it may leave a request undecided, and is given it again when it knows more
    of_whole_run: bool = False  # it judges the run so far, so a later request can take its finding back


def of_first_request(name: str, check: Check, *, needs_condition: bool = False) -> Rule:
    def judge(seen: Observation, config: AlarmConfig) -> Judgement | None:
        is_judged = seen.opens and seen.has_final_counts and (seen.condition or not needs_condition)
        return Judgement(seen.series, Scope("opening"), check(seen, config)) if is_judged else None

    return Rule(name, judge)


def of_any_request(name: str, check: Check) -> Rule:
    return Rule(name, lambda seen, config: Judgement(seen.series, Scope("run"), check(seen, config)))
