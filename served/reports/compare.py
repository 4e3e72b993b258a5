"""Whether two sets of results can be compared."""

import itertools
import json
from collections import defaultdict

from msgspec import Struct

from served.errors import ServedError
from served.ledger import fingerprints, parts, requests
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.prompt.parts import preamble_digest
from served.records import Condition
from served.reports.manifest import manifest

Sides = tuple[defaultdict[str, list[str]], defaultdict[str, list[str]]]  # for A and B, the runs with each value


class Value(Struct):
    value: str
    runs: list[str]


class Difference(Struct):
    variable: str
    within: list[str]
    a: list[Value]
    b: list[Value]


class Comparison(Struct):
    a_runs: int
    b_runs: int
    differences: list[Difference]
    comparable: bool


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


def _observe(ledger: Ledger, run: int) -> tuple[str, list[tuple[str, str]], tuple[str, str] | None]:
    """A run's name, every value that each variable took in it, and its task with the digest of its project files."""
    found, opening = manifest(ledger, run), requests.first_of(ledger, run).id
    values = [("client", " ".join(filter(None, (found.client, found.client_version))))]
    conditions = [found.condition or Condition(), *found.other_conditions]
    for condition in conditions if found.condition or found.source == "import" else ():
        values += _condition_variables(condition, found.models_asked[0]).items()
        values.append(("sampler", json.dumps((condition.sampler or {}) | found.sampler_overrides, sort_keys=True)))
    if not found.preamble_digest:
        return found.run, values + [("preamble", "unknown")] * (found.source == "import"), None
    first, fingerprint = parts.of(ledger, opening), fingerprints.get(ledger, opening)
    values.append(("preamble", preamble_digest(part for part in first if part.origin != "project")[:12]))
    values.append(("output limit", str(found.output_limit or "none")))
    task = found.tags.get("task") or f"the task {(fingerprint.task or '')[:8]}"
    return found.run, values, (task, preamble_digest(part for part in first if part.origin == "project")[:12])


def compare(ledger: Ledger, selections: list[Selection]) -> Comparison:
    seen: defaultdict[str, Sides] = defaultdict(_sides)
    by_task: defaultdict[str, Sides] = defaultdict(_sides)
    names: tuple[list[str], list[str]] = ([], [])
    for side, selection in enumerate(selections):
        if not (runs := selection.runs(ledger)):
            raise ServedError(f"no run matches selection {'AB'[side]}, so nothing was compared.")
        for name, values, project in (_observe(ledger, run) for run in runs):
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
        within = sorted({side for one in edited for side in one.within})
        a, b = [value for one in edited for value in one.a], [value for one in edited for value in one.b]
        differences.append(Difference("project files", within, a, b))
    comparable = len(differences) <= 1 and not any(difference.within for difference in differences)
    return Comparison(len(names[0]), len(names[1]), differences, comparable)


def _sides() -> Sides:
    return defaultdict(list), defaultdict(list)


def _difference(variable: str, sides: Sides) -> Difference | None:
    if len(taken := sides[0].keys() | sides[1].keys()) <= 1:
        return None
    label = _sampler_labels(taken) if variable == "sampler" else {value: value for value in taken}
    a, b = ([Value(label[value], runs) for value, runs in side.items()] for side in sides)
    return Difference(variable, [n for n, side in zip("AB", sides, strict=True) if len(side) > 1], a, b)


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
