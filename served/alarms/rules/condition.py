"""Whether a model's name still means what it did."""

from served.alarms.lifecycle import Finding, Judgement
from served.alarms.observation import Observation
from served.alarms.references import own_reference
from served.alarms.rules.rule import Rule
from served.config.schema import AlarmConfig
from served.ledger.references import Scope, Series
from served.records import Condition, Json


def _defining(condition: Condition) -> Json:
    others = {
        f"{file.role} weights": file.sha256 for file in condition.weights if file.role in ("projector", "adapter")
    }
    return others | {
        "weights": condition.weights_sha256,
        "template": condition.template_sha256,
        "engine": condition.engine_build,
        "upstream": condition.upstream,
        **{f"sampler {key}": value for key, value in (condition.sampler or {}).items()},
    }


def _change(reference: Condition, now: Condition) -> Finding | None:
    old, new = _defining(reference), _defining(now)
    names = [name for name in old | new if old.get(name) != new.get(name)]
    if not names:
        return None
    lines = tuple(f"{name}: {str(old.get(name))[:24]} -> {str(new.get(name))[:24]}" for name in names)
    what = " and ".join(dict.fromkeys(name.split()[0] for name in names))
    return Finding(repr([(name, new.get(name)) for name in names]), f"the {what} changed under the same name", lines)


def _condition(seen: Observation, config: AlarmConfig) -> Judgement | None:
    if not seen.condition:
        return None
    reference = own_reference(seen, Scope("condition"), Series("", "", seen.arrival.model or ""))
    pinned = seen.other(reference.request).condition
    return Judgement(reference.series, reference.scope, _change(pinned, seen.condition) if pinned else None, reference)


RULES = (Rule("condition", _condition, keeps_reference=True),)
