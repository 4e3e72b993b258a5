"""Whether a model's name still means what it did."""

from served.drift.observation import Finding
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


def condition_change(reference: Condition, now: Condition) -> Finding | None:
    old, new = _defining(reference), _defining(now)
    names = [name for name in old | new if old.get(name) != new.get(name)]
    if not names:
        return None
    lines = tuple(f"{name}: {str(old.get(name))[:24]} -> {str(new.get(name))[:24]}" for name in names)
    what = " and ".join(dict.fromkeys(name.split()[0] for name in names))
    return Finding(repr([(name, new.get(name)) for name in names]), f"the {what} changed under the same name", lines)
