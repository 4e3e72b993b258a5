"""Whether two sets of results can be compared."""

from msgspec import Struct

from served import variables
from served.errors import NotFoundError
from served.ledger import requests, runs
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.records import Json
from served.reports.variables import RunVariables, run_variables
from served.variables import canonical

Side = dict[str, list[Json]]  # by run, the values that one variable took


class Value(Struct):
    value: str
    runs: list[str]


class Difference(Struct):
    variable: str
    within: list[str]
    a: list[Value]
    b: list[Value]


class Gap(Struct):
    run: str
    reason: str


class Comparison(Struct):
    a_runs: int
    b_runs: int
    differences: list[Difference]
    not_checked: list[Gap]  # runs whose variables are not all known
    unseen: list[str]  # variables behind an upstream, of which only the address and the model's name are compared
    comparable: bool

    @property
    def is_confounded(self) -> bool:
        return len(self.differences) > 1 or any(difference.within for difference in self.differences)


def compare(ledger: Ledger, selections: list[Selection]) -> Comparison:
    sides: list[dict[str, RunVariables]] = []
    for letter, selection in zip("AB", selections, strict=True):
        if not (chosen := selection.runs(ledger)):
            raise NotFoundError(f"no run matches selection {letter}, so nothing was compared.")
        sides.append(
            {runs.name_of(ledger, run): run_variables(ledger, requests.records_of(ledger, run)) for run in chosen}
        )
    everything = sides[0] | sides[1]
    found = Comparison(
        a_runs=len(sides[0]),
        b_runs=len(sides[1]),
        differences=[*_of_main_agents(sides), *_of_project_files(sides), *_of_subagents(sides)],
        not_checked=[Gap(name, run.missing) for name, run in everything.items() if run.missing],
        unseen=sorted({name for run in everything.values() for name in run.unseen}),
        comparable=False,
    )
    found.comparable = not found.is_confounded and not found.not_checked
    return found


def _of_main_agents(sides: list[dict[str, RunVariables]]) -> list[Difference]:
    names = dict.fromkeys(name for side in sides for run in side.values() for name in run.main)
    differences = []
    for name in (name for name in names if name != "project files"):
        # A run that shows everything and lacks a variable did not set it. Of the others nothing can be said.
        taken = [
            {label: run.main.get(name, [{}]) for label, run in side.items() if name in run.main or not run.missing}
            or {label: [{name: "unknown"}] for label in side}
            for side in sides
        ]
        differences += _difference(name, taken)
    return differences


def _of_project_files(sides: list[dict[str, RunVariables]]) -> list[Difference]:
    """Tasks are meant to differ, and one task's files are not."""
    by_task: dict[str, list[Side]] = {}
    for index, side in enumerate(sides):
        for label, run in side.items():
            if run.task:
                by_task.setdefault(run.task, [{}, {}])[index][label] = run.main["project files"]
    return _merged(
        [found for task, taken in by_task.items() for found in _difference("project files", taken, f"{task}: ")]
    )


def _of_subagents(sides: list[dict[str, RunVariables]]) -> list[Difference]:
    """Each kind of sub-agent is compared with its own kind. Whether a run starts one is the model's doing."""
    kinds_and_names = dict.fromkeys(
        (kind, name)
        for side in sides
        for run in side.values()
        for kind, taken in run.subagents.items()
        for name in taken
    )
    differences = []
    for kind, name in kinds_and_names:
        taken = [
            {label: run.subagents[kind].get(name, [{}]) for label, run in side.items() if kind in run.subagents}
            or {label: [{}] for label in side}
            for side in sides
        ]
        differences += _difference(f"sub-agents' {name}", taken, unset="as the main agent")
    return _merged(differences)


def _difference(name: str, taken: list[Side], prefix: str = "", unset: str = "unset") -> list[Difference]:
    """None or one. A variable that varies in the same way during every run does not differ."""
    if len({frozenset(map(canonical, values)) for side in taken for values in side.values()}) <= 1:
        return []
    facets = variables.differing(value for side in taken for values in side.values() for value in values)

    def label(value: Json) -> str:
        shown = {facet: variables.shown(value[facet]) for facet in value if facet in facets or facet == name}
        return prefix + (", ".join(text if key == name else f"{key} {text}" for key, text in shown.items()) or unset)

    grouped: list[dict[str, Value]] = [{}, {}]
    for group, side in zip(grouped, taken, strict=True):
        for run, values in side.items():
            for value in values:
                group.setdefault(canonical(value), Value(label(value), [])).runs.append(run)
    within = [letter for letter, group in zip("AB", grouped, strict=True) if len(group) > 1]
    return [Difference(name, within, list(grouped[0].values()), list(grouped[1].values()))]


def _merged(differences: list[Difference]) -> list[Difference]:
    """However many tasks or kinds of sub-agent a variable differs for, it is one variable."""
    merged: dict[str, Difference] = {}
    for one in differences:
        into = merged.setdefault(one.variable, Difference(one.variable, [], [], []))
        into.within, into.a, into.b = sorted({*into.within, *one.within}), into.a + one.a, into.b + one.b
    return list(merged.values())
