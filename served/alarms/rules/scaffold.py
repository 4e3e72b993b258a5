"""`jump` for a client whose prompt does not say where the task is. That is learned from the series' runs."""

import dataclasses

from msgspec.structs import replace

from served.alarms.explain import jump_text
from served.alarms.lifecycle import Finding, Judgement, Match
from served.alarms.observation import Observation
from served.alarms.references import own_reference, unnamed_limit
from served.alarms.rules.rule import Rule
from served.config.schema import AlarmConfig
from served.ledger.references import Learning, Reference, Scope
from served.prompt.diff import new_share
from served.prompt.parts import digest, preamble_tokens
from served.prompt.scaffold import DISTINCT_VALUES, Scaffold, Unit, size

SCOPE = Scope("scaffold")
_SAMPLES, _RECENT = 12, 8
_NO_TASK_TOKENS = 2048  # growth outside the last user message that no task or listing explains
Departures = list[tuple[list[Unit], list[Unit]]]


def scaffold_of(seen: Observation, reference: Reference) -> Scaffold:
    return seen.scaffold(reference.request, reference.learning.samples)


def _judge(seen: Observation, config: AlarmConfig) -> Judgement | None:
    if not (seen.opens and seen.has_final_counts and seen.fingerprint.identity.learns and seen.units):
        return None
    reference, limit = own_reference(seen, SCOPE), unnamed_limit(seen, config)
    if seen.id > reference.latest or not reference.learning.runs:
        reference = _learn(seen, reference, limit)
    scaffold = scaffold_of(seen, reference)
    departures = scaffold.departures(seen.units)
    certain = departures if scaffold.is_learned else [each for each in departures if _is_no_task(*each)]
    finding = _departure(seen, reference, certain, limit) or _staying(seen, reference, limit)
    # A second program behind one User-Agent could also be the first one with a new prompt.
    could_hide = size(unit for unit in seen.units if unit.is_last_said) >= limit or seen.is_sibling_client
    is_open = _changed(departures) >= limit or (could_hide and reference.learning.runs < DISTINCT_VALUES)
    return Judgement(seen.series, SCOPE, finding, reference, undecided=not (finding or scaffold.is_learned) and is_open)


def _learn(seen: Observation, reference: Reference, limit: int) -> Reference:
    """Once the task's place is known, a run that fires teaches nothing, so a leak is never learned."""
    learning, scaffold = reference.learning, scaffold_of(seen, reference)
    samples, departures = learning.samples, scaffold.departures(seen.units)
    is_new = all(seen.other(each).units != seen.units for each in (reference.request, *samples))
    if is_new and (not scaffold.is_learned or (departures and _changed(departures) < limit)):
        samples = (*samples[: _SAMPLES // 2], *(*samples[_SAMPLES // 2 :], seen.id)[-_SAMPLES // 2 :])
    recent = [each for each in learning.recent if seen.other(each).units != seen.units]
    learned = Learning(runs=learning.runs + 1, samples=samples, recent=(*recent[1 - _RECENT :], seen.id))
    return replace(reference, latest=seen.id, learning=learned)


def _is_no_task(gone: list[Unit], come: list[Unit]) -> bool:
    is_elsewhere = not any(unit.is_last_said for unit in (*gone, *come))
    old, new = _text(gone), _text(come)
    return is_elsewhere and (old in new or new in old or abs(size(come) - size(gone)) >= _NO_TASK_TOKENS)


def _text(units: list[Unit]) -> str:
    return " ".join(unit.text for unit in units)


def _where(units: list[Unit]) -> str:
    return next((unit for unit in units if unit.text), units[0]).where


def _moved(gone: list[Unit], come: list[Unit]) -> tuple[int, int]:
    """The tokens that really came and went: a sentence with one new word is not a new sentence."""
    old, new, growth = _text(gone), _text(come), size(come) - size(gone)
    return max(round(size(come) * new_share(new, old)), growth), max(round(size(gone) * new_share(old, new)), -growth)


def _changed(departures: Departures) -> int:
    return max(_moved([u for gone, _ in departures for u in gone], [u for _, come in departures for u in come]))


def _departure(seen: Observation, reference: Reference, departures: Departures, limit: int) -> Finding | None:
    if _changed(departures) < limit:
        return None
    scaffold, same, includes = scaffold_of(seen, reference), None, list[int]()
    come = [unit for _, each in departures for unit in each]
    for alarm in seen.firing("jump", seen.series, SCOPE):
        then = scaffold.departures(seen.other(alarm.request).units)
        added, removed = _moved([unit for _, each in then for unit in each], come)
        if max(added, removed) < limit and abs(_changed(then) - _changed(departures)) < limit:
            same = alarm.id
            break
        includes += [alarm.id] if removed < limit else []
    return dataclasses.replace(_finding(seen, reference, departures), match=Match(same, tuple(includes)))


def _staying(seen: Observation, reference: Reference, limit: int) -> Finding | None:
    """Text beside the task cannot be told from it, until it has stayed while the task changed twice."""
    scaffold, earlier = (
        scaffold_of(seen, reference),
        [seen.other(n) for n in reversed(reference.learning.recent) if n < seen.id],
    )
    if not scaffold.places:
        return None
    values = {each.id: scaffold.values(each.units) for each in (seen, *earlier)}
    known = {unit.text for unit in scaffold.reference}
    for index, own in enumerate(values[seen.id]):
        staying, tasks, carriers = [u for u in own if u.text not in known], [(_text(own), seen.task)], list[int]()
        for each in earlier:
            texts = {unit.text for unit in values[each.id][index]}
            if size(still := [unit for unit in staying if unit.text in texts]) < limit:
                break
            staying, text = still, _text(values[each.id][index])
            carriers.append(each.id)
            if all(text != other and (task is None or task != each.task) for other, task in tasks):
                tasks.append((text, each.task))
        if len(tasks) >= DISTINCT_VALUES:
            firing = seen.firing("jump", seen.series, SCOPE)
            match = Match(firing[-1].id if firing else None, tuple(alarm.id for alarm in firing[:-1]))
            return dataclasses.replace(_finding(seen, reference, [([], staying)]), match=match, also_in=tuple(carriers))
    return None


def _finding(seen: Observation, reference: Reference, departures: Departures) -> Finding:
    """It says where the text is, and never what it says."""
    rows = sorted(
        ((size(come) - size(gone), max(_moved(gone, come)), gone, come) for gone, come in departures),
        key=lambda row: -row[1],
    )
    lines = tuple(
        f"{'~' if gone and come else '+' if come else '-'} text with no name in {_where(come or gone)}  {growth:+,}"
        for growth, changed, gone, come in rows[:8]
        if changed
    )
    pinned, growth = seen.other(reference.request), sum(row[0] for row in rows)
    scaffold = scaffold_of(seen, reference)
    varying = {n for place in scaffold.places for n in range(place.start, place.end)}
    held = (unit for n, unit in enumerate(scaffold.reference) if unit.is_last_said and n not in varying)
    was = preamble_tokens(pinned.parts) + size(held) * scaffold.is_learned
    key = digest(*(unit.text for _, _, gone, come in rows[:1] for unit in (*gone, *come)))
    return Finding(key, jump_text(was, was + growth), lines, was + growth, was, reference.request)


RULES = (Rule("jump", _judge, keeps_reference=True, learns=True),)
