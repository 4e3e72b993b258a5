"""What produced a result, and whether two sets of results can be compared."""

import itertools
import json
from collections import defaultdict

import msgspec

from served.audit.reading import stored_parts, stored_reading
from served.audit.views import COUNTS, Views
from served.errors import ServedError
from served.ledger.selection import Selection
from served.prompt.parts import preamble_digest
from served.records import Condition, Json

Sides = tuple[defaultdict[str, list[str]], defaultdict[str, list[str]]]  # for A and B, the runs with each value
_TOTALS = ("requests", *COUNTS, "uncounted_requests", "tool_calls", "compactions", "swaps", "cache_hit_rate")


def manifest(views: Views, run: int) -> Json:
    requests = views.requests_of(run)
    summary, reading = views.run(run, requests), stored_reading(views.ledger, views.opening_of(run))
    own = [request for request in requests if request["kind"] != "side"] or requests
    conditions = _distinct([msgspec.to_builtins(views.condition(r["launch"])) for r in own if r["launch"]])
    overrides = _distinct([r["sampler_overrides"] for r in own if r["kind"] != "compaction" and r["sampler_overrides"]])
    return {
        "run": summary["id"],
        **{key: summary[key] for key in ("time", "source", "tags", "client")},
        "client_version": reading and reading.identity.version,
        "model": summary["model"],
        "models_asked": _distinct([request["model_asked"] for request in own]),
        "condition": conditions[0] if conditions else None,
        "other_conditions": conditions[1:],
        **{key: summary[key] for key in ("preamble_digest", "preamble_tokens", "first_request_tokens", "estimated")},
        "sampler_overrides": {key: value for sent in overrides for key, value in sent.items()},
        "output_limit": own[0]["output_limit"],
        "repairs": sorted({repair.rpartition(": ")[2] for request in own for repair in request["repairs"]}),
        "totals": {key: summary[key] for key in (*_TOTALS, "subagent_multiplier", "outcomes")},
    }


def _distinct(values: list[Json]) -> list[Json]:
    return list({json.dumps(value, sort_keys=True): value for value in values}.values())


def _condition_variables(condition: Condition, model: str | None) -> dict[str, str]:
    """Settings that move together are one variable, so that one change is not counted as several."""

    def joined(*values: object) -> str:
        return " ".join(str(value) for value in values if value not in (None, "")) or "unknown"

    extra = (f"{file.role} {file.sha256[:12]}" for file in condition.weights if file.role in ("projector", "adapter"))
    drafts = (file.sha256[:12] for file in condition.weights if file.role == "draft")
    return {
        "weights": joined(
            (condition.weights_sha256 or "")[:12],
            condition.upstream,
            None if condition.weights_sha256 else model,
            *extra,
        ),
        "template": joined((condition.template_sha256 or "")[:12]),
        "engine": joined(condition.engine_build, (condition.engine_config_sha256 or "")[:12]),
        "engine_args": " ".join(condition.engine_args) or "none",
        "device": joined(
            condition.device,
            *condition.gpus,
            condition.driver,
            condition.gpu_layers and f"{condition.gpu_layers} layers",
        ),
        "context": joined(condition.context),
        "slots": joined(condition.slots),
        "kv_type": joined(condition.kv_type),
        "mtp": joined(
            {True: "on", False: "off", None: None}[condition.mtp],
            condition.speculation,
            condition.draft_tokens,
            *drafts,
        ),
        "warm_start": joined(condition.warm_start),
    }


def _observe(views: Views, run: int) -> tuple[str, list[tuple[str, str]], tuple[str, str] | None]:
    """A run's name, every value that each variable took in it, and its task with the digest of its project files."""
    found, opening = manifest(views, run), views.opening_of(run)
    values = [("client", " ".join(filter(None, (found["client"], found["client_version"]))))]
    conditions = [found["condition"] or {}, *found["other_conditions"]]
    for fields in conditions if found["condition"] or found["source"] == "import" else ():
        condition = msgspec.convert(fields, Condition)
        values += _condition_variables(condition, found["models_asked"][0]).items()
        values.append(("sampler", json.dumps((condition.sampler or {}) | found["sampler_overrides"], sort_keys=True)))
    if not found["preamble_digest"]:
        return found["run"], values + [("preamble", "unknown")] * (found["source"] == "import"), None
    parts, reading = stored_parts(views.ledger, opening), stored_reading(views.ledger, opening)
    values.append(("preamble", preamble_digest(part for part in parts if part.origin != "project")[:12]))
    values.append(("output limit", str(found["output_limit"] or "none")))
    task = found["tags"].get("task") or f"the task {((reading and reading.task) or '')[:8]}"
    return found["run"], values, (task, preamble_digest(part for part in parts if part.origin == "project")[:12])


def compare(views: Views, selections: list[Selection]) -> Json:
    seen: defaultdict[str, Sides] = defaultdict(_sides)
    by_task: defaultdict[str, Sides] = defaultdict(_sides)
    names: tuple[list[str], list[str]] = ([], [])
    for side, selection in enumerate(selections):
        if not (runs := selection.runs(views.ledger)):
            raise ServedError(f"no run matches selection {'AB'[side]}, so nothing was compared.")
        for name, values, project in (_observe(views, run) for run in runs):
            names[side].append(name)
            for variable, value in dict.fromkeys(values):
                seen[variable][side][value].append(name)
            if project:
                by_task[project[0]][side][" ".join(project)].append(name)
    for sides, side in itertools.product(seen.values(), (0, 1)):
        if not sides[side]:  # what none of a set's runs shows cannot be taken for equal
            sides[side]["unknown"] = names[side]
    differences = list(filter(None, itertools.starmap(_difference, seen.items())))
    # Tasks are meant to differ, and one task's files are not. However many tasks that is, it is one variable.
    if edited := list(filter(None, (_difference("project files", sides) for sides in by_task.values()))):
        merged = {key: [item for one in edited for item in one[key]] for key in ("within", "a", "b")}
        differences.append(edited[0] | merged | {"within": sorted(set(merged["within"]))})
    comparable = len(differences) <= 1 and not any(difference["within"] for difference in differences)
    return {"a_runs": len(names[0]), "b_runs": len(names[1]), "differences": differences, "comparable": comparable}


def _sides() -> Sides:
    return defaultdict(list), defaultdict(list)


def _difference(variable: str, sides: Sides) -> Json | None:
    if len(taken := sides[0].keys() | sides[1].keys()) <= 1:
        return None
    label = _sampler_labels(taken) if variable == "sampler" else {value: value for value in taken}
    a, b = ([{"value": label[value], "runs": runs} for value, runs in side.items()] for side in sides)
    return {
        "variable": variable,
        "within": [n for n, side in zip("AB", sides, strict=True) if len(side) > 1],
        "a": a,
        "b": b,
    }


def _sampler_labels(encoded: set[str]) -> dict[str, str]:
    """Only the keys in which the samplers differ."""
    samplers = {text: json.loads(text) for text in encoded - {"unknown"}}
    keys = sorted(
        {key for one in samplers.values() for key in one if any(one[key] != o.get(key) for o in samplers.values())}
    )
    return {"unknown": "unknown"} | {
        text: ", ".join(f"{key} {one[key]}" for key in keys if key in one) or "defaults"
        for text, one in samplers.items()
    }
