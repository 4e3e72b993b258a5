"""Whether two sets of results can be compared."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from served import variables
from served.errors import NotFoundError
from served.ledger import requests
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.ledger.trials import Trial
from served.records import Json
from served.reports.batch import left_out, tasks_to_rerun
from served.reports.effect import Flip, effect_on_rewards, effect_text, flips, ratio_in, ratio_text
from served.reports.naming import in_words, preamble_changes
from served.reports.preambles import tell_preambles_apart
from served.reports.statistics import Effect, Ratio
from served.reports.variables import RunVariables, run_variables
from served.variables import canonical

Side = dict[str, list[Json]]  # by run, the values that one variable took


class Value(Struct):
    value: str
    runs: list[str]
    words: str = ""  # the value, with a name in place of a hash


class Difference(Struct):
    variable: str
    within: list[str]
    a: list[Value]
    b: list[Value]
    parts: list[str] = []  # of a model: the variables that come with it
    changes: list[str] = []  # of a prompt: what B has that A lacks, part by part


class Gap(Struct):
    run: str
    reason: str


class Comparison(Struct):
    a_runs: int
    b_runs: int
    differences: list[Difference]
    not_checked: list[Gap]  # runs that `check` has not checked, or whose variables are not all known
    tainted: list[str]  # runs, which `check` explains
    unseen: list[str]  # variables behind an upstream, of which only the address and the model's name are compared
    comparable: bool
    effect: Effect | None  # None if no task has a clean, scored run on both sides
    better: list[Flip]  # the tasks on which B's mean reward is higher
    worse: list[Flip]
    wall_ratio: Ratio | None
    output_ratio: Ratio | None
    only_a: list[str]  # tasks
    only_b: list[str]
    left_out: dict[str, int]  # of the effect, by reason
    to_rerun: list[str]  # the sides that have a task with no usable result

    @property
    def is_confounded(self) -> bool:
        return len(self.differences) > 1 or any(difference.within for difference in self.differences)

    @property
    def conclusion(self) -> str:
        names = ", ".join(difference.variable for difference in self.differences)
        if (count := len(self.differences)) > 1:
            return f"Not comparable: {count} variables differ ({names}), so the effect of each is not known."
        if self.is_confounded:
            return "Not comparable: a set mixes runs that were made under different conditions."
        if not self.comparable:
            return "Not checked: leave those runs out of the selections."
        visible = " that served can see" * bool(self.unseen)
        return f"Comparable: only {names} differs." if names else f"Comparable: nothing{visible} differs."

    def result_lines(self, a: str, b: str) -> list[str]:
        """Empty where there is nothing to pair."""
        names = [difference.variable for difference in self.differences]
        lines = [f"{b} against {a}, {effect_text(self.effect)}"] if self.effect else []
        if self.left_out and not self.effect:
            lines.append("No task has a clean, scored run on both sides, so the effect is not known.")
        if self.effect and self.is_confounded:
            many = f"{len(names)} variables differ, so none can be credited: {', '.join(names)}."
            lines.append(many if len(names) > 1 else f"{names[0]} varies within a set, so it cannot be credited.")
        elif self.effect:
            values = [side[0].words for difference in self.differences for side in (difference.a, difference.b) if side]
            change = "" if "preamble" in names else f", {' to '.join(values)}"  # which takes a table to tell
            lines.append(
                f"One variable differs: {names[0]}{change}." if names else "No variable that served can see differs."
            )
        ratios = ((self.wall_ratio, "took {} as long"), (self.output_ratio, "wrote {} as many tokens"))
        lines += filter(None, [" ".join(ratio_text(ratio, words) for ratio, words in ratios if ratio)])
        lines += (
            f"Only {side} has: {', '.join(tasks)}." for side, tasks in ((a, self.only_a), (b, self.only_b)) if tasks
        )
        if self.left_out:
            lines.append(f"Left out: {', '.join(f'{count} {reason}' for reason, count in self.left_out.items())}.")
        lines += (
            f"Run the rest again: served report {side} --rerun"
            for side, letter in ((a, "A"), (b, "B"))
            if letter in self.to_rerun
        )
        return lines


def compare(ledger: Ledger, selections: list[Selection]) -> Comparison:
    chosen = [selection.trials(ledger) for selection in selections]
    # A scored comparison is of its usable runs. The rest are named, and may have been run again since.
    is_scored = all(any(trial.is_usable for trial in side) for side in chosen)
    sides: list[dict[str, RunVariables]] = []
    for letter, side in zip("AB", chosen, strict=True):
        kept = [t for t in side if not t.is_unseen and t.verdict.word not in ("void", *["tainted"] * is_scored)]
        if not kept:
            raise NotFoundError(f"no run matches selection {letter}, so nothing was compared.")
        sides.append({t.name: run_variables(ledger, requests.records_of(ledger, t.summary.run)) for t in kept})
    by_name = {trial.name: trial for side in chosen for trial in side}
    _add_recorded_tags(sides, by_name, {key for selection in selections for key in selection.tags})
    verdicts = {name: trial.verdict for name, trial in by_name.items() if not trial.is_unseen}
    everything, differences, groups = sides[0] | sides[1], [], []
    for prefix, alike in _like_with_like(sides):
        groups.append([[by_name[name] for name in side] for side in alike])
        tell_preambles_apart(ledger, [list(side.values()) for side in alike])
        for each in _as_one_model([*_of_main_agents(alike), *_of_project_files(alike), *_of_subagents(alike)], alike):
            a, b = ([Value(prefix + value.value, value.runs) for value in side] for side in (each.a, each.b))
            differences.append(replace(each, a=a, b=b))
    gaps = {name: run.missing for name, run in everything.items()}
    gaps |= {name: gaps[name] or v.reason for name, v in verdicts.items() if v.word == "not_checked"}
    flipped = flips(groups)
    tasks = [{trial.task for trial in side if trial.task} for side in chosen]
    found = Comparison(
        a_runs=len(sides[0]),
        b_runs=len(sides[1]),
        differences=_merged(differences),
        better=[flip for flip in flipped if flip.b > flip.a],
        worse=[flip for flip in flipped if flip.b < flip.a],
        not_checked=[Gap(name, reason) for name, reason in gaps.items() if reason],
        tainted=[name for name, verdict in verdicts.items() if verdict.word == "tainted"],
        unseen=sorted({name for run in everything.values() for name in run.unseen}),
        comparable=False,
        effect=effect_on_rewards(groups),
        wall_ratio=ratio_in(groups, "wall_seconds"),
        output_ratio=ratio_in(groups, "output_tokens"),
        to_rerun=[letter for letter, side in zip("AB", chosen, strict=True) if is_scored and tasks_to_rerun(side)],
        only_a=sorted(tasks[0] - tasks[1]),
        only_b=sorted(tasks[1] - tasks[0]),
        left_out=left_out(by_name.values()) if any(trial.score for trial in by_name.values()) else {},
    )
    for difference in found.differences:
        for value in (*difference.a, *difference.b):
            value.words = in_words(ledger, difference.variable, value.value, value.runs[0], everything[value.runs[0]])
        if difference.variable == "preamble" and difference.a and difference.b:
            of_a = {value.value for value in difference.a}
            other = next((value for value in difference.b if value.value not in of_a), difference.b[0])
            difference.changes = preamble_changes(
                ledger, everything[difference.a[0].runs[0]], everything[other.runs[0]]
            )
    found.comparable = not found.is_confounded and not found.not_checked
    return found


def _add_recorded_tags(sides: list[dict[str, RunVariables]], by_name: dict[str, Trial], labels: set[str]) -> None:
    """A tag that was given at import is a variable that served cannot see, unless it is a label of the runs."""
    for side in sides:
        for name, run in side.items():
            trial = by_name[name]
            if trial.task and run.task:
                side[name] = run._replace(task=trial.task)
            for key in trial.tags.keys() - trial.summary.tags.keys() - labels - run.main.keys() - {"batch", "task"}:
                run.main[f"tag {key}"] = [{f"tag {key}": trial.tags[key]}]


def _like_with_like(sides: list[dict[str, RunVariables]]) -> Iterator[tuple[str, list[dict[str, RunVariables]]]]:
    """Where both sides have the same models, or the same clients, each is compared with itself."""

    def values(side: dict[str, RunVariables], field: str) -> set[str]:
        return {getattr(run.first.request, field) for run in side.values()}

    shared = [
        f for f in ("client", "model") if len(values(sides[0], f)) > 1 and values(sides[0], f) == values(sides[1], f)
    ]
    groups: dict[str, list[dict[str, RunVariables]]] = {}
    for index, side in enumerate(sides):
        for name, run in side.items():
            label = " on ".join(str(getattr(run.first.request, field)) for field in shared)
            groups.setdefault(label and f"{label}: ", [{}, {}])[index][name] = run
    return iter(groups.items() if all(map(all, groups.values())) else [("", sides)])


def _as_one_model(differences: list[Difference], sides: list[dict[str, RunVariables]]) -> list[Difference]:
    """Other weights bring their own template and sampler, which is one difference: the model."""
    if not (weights := next((each for each in differences if each.variable == "weights"), None)):
        return differences
    everything = [run for side in sides for run in side.values()]
    samplers = (value for run in everything for value in run.main.get("sampler", ()))
    is_from_file = set(variables.differing(samplers)) <= {key for run in everything for key in run.from_file}
    its = [each for each in differences if each.variable in ("weights", "template", *["sampler"] * is_from_file)]
    if len(its) == 1 and len({run.first.request.model for run in everything}) == 1:
        return differences  # other weights under one name
    a, b = (
        [Value(" or ".join(sorted({str(side[run].first.request.model) for run in v.runs})), v.runs) for v in values]
        for side, values in zip(sides, (weights.a, weights.b), strict=True)
    )
    within = sorted({letter for each in its for letter in each.within})
    return [
        Difference("model", within, a, b, [each.variable for each in its]),
        *(d for d in differences if d not in its),
    ]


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
        is_clients = not any(name in run.of_server for side in sides for run in side.values())
        found = _difference(name, _without_chance(taken) if is_clients else taken)
        if name == "seed":  # they are meant to vary within a set, and to be the same ones in both
            found = [Difference(name, [], d.a, d.b) for d in found if _distinct(taken[0]) != _distinct(taken[1])]
        differences += found
    return differences


def _without_chance(taken: list[Side]) -> list[Side]:
    """What a client varies during some runs is part of what is measured. It counts if one side always does so."""
    later = [[set(map(canonical, values[1:])) for values in side.values()] for side in taken]
    always, ever = ([join(*side) for side in later] for join in (set.intersection, set.union))
    own = (always[0] - ever[1]) | (always[1] - ever[0])
    return [
        {run: [values[0], *(v for v in values[1:] if canonical(v) in own)] for run, values in side.items()}
        for side in taken
    ]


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
    """However many tasks, models or kinds of sub-agent a variable differs for, it is one variable."""
    merged: dict[str, Difference] = {}
    for one in differences:
        into = merged.setdefault(one.variable, Difference(one.variable, [], [], [], one.parts))
        into.within, into.a, into.b = sorted({*into.within, *one.within}), into.a + one.a, into.b + one.b
    return list(merged.values())
