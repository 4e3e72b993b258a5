"""Which runs of a comparison have the same prompt, by the diff that the verdicts use."""

from served.analysis.judging import Requests
from served.ledger import findings, standings
from served.ledger.store import Ledger
from served.prompt.diff import Items, changes_between
from served.prompt.parts import digest
from served.prompt.places import divide, presumed
from served.reports.variables import RunVariables
from served.verdicts.leaks import nameless_limit
from served.verdicts.prompts import jumps, task_jumps
from served.verdicts.references import Standing


def tell_preambles_apart(ledger: Ledger, sides: list[list[RunVariables]]) -> None:
    """Gives each run's `preamble` a value that two runs share unless `jump` would fire between them.

    A smaller change counts too, if all the runs of one side have it and none of the other.
    """
    members = [(index, run) for index, side in enumerate(sides) for run in side if "preamble" in run.main]
    for client in dict.fromkeys(run.first.request.client for _, run in members):
        _tell_apart(ledger, [(index, run) for index, run in members if run.first.request.client == client])


def _latest_standing(ledger: Ledger, request: int) -> Standing:
    """Of its series, which knows most about where the task is."""
    lines = (line for line in standings.of_request(ledger, request) if line.scope == standings.MAIN)
    alone = Standing(request=request, reference=request, samples=())
    return next((next(standings.before(ledger, line)) for line in lines), alone)


def _tell_apart(ledger: Ledger, members: list[tuple[int, RunVariables]]) -> None:
    known, config = Requests(ledger), findings.rule_settings(ledger)[-1][1]
    last = _latest_standing(ledger, members[0][1].first.request.id)
    base, kinds, of_task = known.seen(last.reference), dict[str, Items](), dict[str | None, Items]()
    learns, limit = base.identity.learns, nameless_limit(base, config)
    departures: list[list[set[str]]] = [[], []]
    names = list({index: run.main["preamble"][0]["preamble"] for index, run in members}.values())
    for index, run in members:
        seen, value = known.seen(run.first.request.id), run.main["preamble"][0]
        is_learning = learns and last.samples is not None
        places = last.places | (presumed(base.prompt, seen.prompt, generously=False) if is_learning else {})
        reference, held, own = divide(base.prompt, seen.prompt, places, learns=learns)[0]
        changes = changes_between(reference, held)
        # A number counts too, in a text that holds nothing of the task.
        whole = {
            key: seen.prompt.get(key, item) for key, item in held.items() if not own.get(key, item.only(())).sentences
        }
        departures[index].append({item.digest for item in (held | whole).values()})
        shape, own_name = held if jumps(changes, limit) else {}, value["preamble"]
        alike = (name for name, other in kinds.items() if not jumps(changes_between(other, shape), limit))
        value["preamble"] = next(alike, None) or (digest(own_name, str(len(kinds))) if own_name in kinds else own_name)
        kinds.setdefault(value["preamble"], shape)
        beside = {key: item for key, item in own.items() if item.origin != "project"}
        found = findings.of_run(ledger, seen.request.run)
        is_flagged = any(f.rule == "jump" and any((c.kind, c.key) in beside for c in f.changes) for f, *_ in found)
        if task_jumps(of_task.setdefault(run.task, beside), beside, config) or (is_flagged and not shape):
            value["beside the task"] = "more or less text"
    if all(departures):
        always, ever = ([join(*side) for side in departures] for join in (set.intersection, set.union))
        for index, run in members if len(kinds) == 1 and (always[0] - ever[1] or always[1] - ever[0]) else ():
            run.main["preamble"][0]["preamble"] = (
                names[index] if len(set(names)) > 1 else digest(*sorted(always[index]))
            )
