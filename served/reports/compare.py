"""Whether two sets of results can be compared."""

from msgspec import Struct

from served import variables
from served.alarms.observation import History
from served.errors import NotFoundError
from served.ledger import alarms, requests, runs
from served.ledger.references import SHARED, Scope
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.prompt.parts import digest
from served.prompt.scaffold import Scaffold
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
    tainted: list[str]  # runs, which `check` explains
    unseen: list[str]  # variables behind an upstream, of which only the address and the model's name are compared
    comparable: bool

    @property
    def is_confounded(self) -> bool:
        return len(self.differences) > 1 or any(difference.within for difference in self.differences)


def compare(ledger: Ledger, selections: list[Selection]) -> Comparison:
    sides: list[dict[str, RunVariables]] = []
    tainted: dict[str, None] = {}
    for letter, selection in zip("AB", selections, strict=True):
        if not (chosen := selection.runs(ledger)):
            raise NotFoundError(f"no run matches selection {letter}, so nothing was compared.")
        sides.append(
            {runs.name_of(ledger, run): run_variables(ledger, requests.records_of(ledger, run)) for run in chosen}
        )
        tainted |= {
            runs.name_of(ledger, run): None
            for run in chosen
            if any(a.state != "accepted" for a in alarms.raised_in(ledger, run))
        }
    everything = sides[0] | sides[1]
    _use_learned_scaffolds(ledger, [run for side in sides for run in side.values()])
    found = Comparison(
        a_runs=len(sides[0]),
        b_runs=len(sides[1]),
        differences=[*_of_main_agents(sides), *_of_project_files(sides), *_of_subagents(sides)],
        not_checked=[Gap(name, run.missing) for name, run in everything.items() if run.missing],
        tainted=list(tainted),
        unseen=sorted({name for run in everything.values() for name in run.unseen}),
        comparable=False,
    )
    found.comparable = not found.is_confounded and not found.not_checked
    return found


def _use_learned_scaffolds(ledger: Ledger, compared: list[RunVariables]) -> None:
    """Where a client's task has to be learned, its preamble is what departs from one scaffold for all its runs."""
    history, scaffolds = History(ledger), dict[str, Scaffold]()
    firsts = [(run, history.observe(run.learned_from)) for run in compared if run.learned_from]
    for run, seen in firsts if all(seen.units for _, seen in firsts) else ():
        if seen.series.client not in scaffolds:
            pinned = seen.reference(seen.series, Scope("scaffold"))
            others = [other.id for _, other in firsts if other.series.client == seen.series.client][:24]
            others += (pinned.request, *pinned.learning.samples) if pinned else ()
            scaffolds[seen.series.client] = seen.scaffold(seen.id, tuple(dict.fromkeys(others)))
        if (scaffold := scaffolds[seen.series.client]).is_learned:
            departures = (
                "".join(unit.text for unit in units) for pair in scaffold.departures(seen.units) for units in pair
            )
            named = sorted(f"{item.kind} {item.key} {item.digest}" for item in seen.held(SHARED).values())
            run.main["preamble"][0]["preamble"] = digest(*named, *departures, seen.series.client)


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
        found = _difference(name, taken)
        if name == "seed":  # they are meant to vary within a set, and to be the same ones in both
            found = [Difference(name, [], d.a, d.b) for d in found if _distinct(taken[0]) != _distinct(taken[1])]
        differences += found
    return differences


def _distinct(side: Side) -> set[str]:
    return {canonical(value) for values in side.values() for value in values}


def _of_project_files(sides: list[dict[str, RunVariables]]) -> list[Difference]:
    """Tasks are meant to differ, and one task's files are not."""
    by_task: dict[str, list[Side]] = {}
    for index, side in enumerate(sides):
        for label, run in side.items():
            if run.task:
                by_task.setdefault(run.task, [{}, {}])[index][label] = run.main["project files"]
    if not any(all(taken) for taken in by_task.values()):  # no task is on both sides, so the files alone can tell
        taken = [{label: values for each in by_task.values() for label, values in each[n].items()} for n in (0, 1)]
        if all(taken) and _distinct(taken[0]) != _distinct(taken[1]):
            return [Difference(d.variable, [], d.a, d.b) for d in _difference("project files", taken)]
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
        in_full = [
            {label: run.subagents_in_full[kind].get(name, [{}]) for label, run in side.items() if kind in run.subagents}
            for side in sides
        ]
        if name == "seed" or (all(in_full) and not _difference(name, in_full)):  # only the main agents differ
            continue
        differences += _difference(f"sub-agents' {name}", taken, unset="as the main agent")
    return _merged(differences)


def _difference(name: str, taken: list[Side], prefix: str = "", unset: str = "unset") -> list[Difference]:
    """None or one. A variable that varies in the same way during every run does not differ."""
    if len({frozenset(map(canonical, values)) for side in taken for values in side.values()}) <= 1:
        return []
    facets = variables.differing(value for side in taken for values in side.values() for value in values)

    def label(value: Json) -> str:
        return prefix + (variables.label(name, {k: v for k, v in value.items() if k in facets or k == name}) or unset)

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
