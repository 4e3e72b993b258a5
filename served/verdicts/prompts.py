"""`jump`: a prompt against its series' reference, and against a clean run of the same task."""

import itertools
from collections.abc import Iterator

from msgspec.structs import replace

from served.config.schema import AlarmConfig
from served.prompt.diff import Change, Items, changes_between, lacking, size, tokens_changed
from served.prompt.parts import is_steady, preamble_tokens
from served.prompt.places import NAMELESS, Places, divide, is_said
from served.verdicts import leaks, requests, settings
from served.verdicts.findings import Finding, Seen, cause
from served.verdicts.references import Held, Past, Standing
from served.verdicts.tasks import STAYING_TASKS, Tasks, sentences_of
from served.verdicts.wording import change_lines, jump_text

_UNDECIDED = "served cannot tell this client's task from its scaffold yet, which takes three different tasks"
_VARYING_TOKENS = 24
_OTHER_PROGRAM = "If this is another program, give each its own `client` tag."


def jumps(changes: list[Change], limit: int) -> list[Change]:
    """Those that matter: what has a name at any size, and the rest if it adds up to the limit."""
    is_enough = tokens_changed(change for change in changes if not change.is_named) >= limit
    return [change for change in changes if change.is_named or (is_enough and (change.added or change.removed))]


def task_jumps(old: Items, new: Items, config: AlarmConfig) -> list[Change]:
    """Between two runs of one task. Its text may be reworded a little further than it may grow."""
    changes = changes_between(old, new)
    growth = abs(sum(change.added - change.removed for change in changes if not change.is_named))
    return jumps(changes, 1 if growth >= leaks.nameless_limit(None, config) else config.jump_tokens)


def _findings(
    seen: Seen, changes: list[Change], compared: Seen, *, is_own: bool = False, is_staying: bool = False
) -> Iterator[Finding]:
    """One for each thing that has a name, and one for all the rest."""
    growth, tokens = sum(change.tokens for change in changes), preamble_tokens(seen.parts)
    project = [preamble_tokens(part for part in each.parts if part.origin == "project") for each in (seen, compared)]
    was = preamble_tokens(compared.parts) + (0 if is_own else project[0] - project[1])
    was = was if compared.series == seen.series else tokens - growth
    tokens = was + growth if is_own or seen.identity.learns else tokens
    rest, moved = [change for change in changes if not change.is_named], tokens_changed(changes)
    details: tuple[str, ...] = (f"{moved:,} tokens are not as they were.",) if moved > 2 * abs(growth) + 100 else ()
    if (
        seen.identity.learns
        and not seen.identity.label
        and min(sum(c.added for c in rest), sum(c.removed for c in rest))
    ):
        details += (_OTHER_PROGRAM,)
    common = Finding("jump", (), jump_text(was, tokens), details, request=seen.id, reference=compared.id)
    common = replace(common, tokens=tokens, reference_tokens=was, is_of_task=is_own and not is_staying)
    yield from leaks.named_findings(seen, [change for change in changes if change.is_named], common)
    if rest:
        largest = max(rest, key=lambda change: change.added or change.removed / 1e6)
        own = cause(seen.series.profile, largest.mark, bool(largest.added))
        # What a few tasks share may lie next to text that stays, so that has no one size.
        yield replace(common, causes=(own,), changes=tuple(rest), size=None if is_staying else tokens_changed(rest))


def _with_places(findings: list[Finding], seen: Seen, state: Standing, task: int, past: Past) -> Iterator[Finding]:
    """Where each task brings its own text to a place, or an upgrade changed it, all of that has one cause."""
    before = past.findings(state.request)
    stays = {f.causes[0] for f in before if any(c.added for c in f.changes)} & {f.causes[0] for f in findings}
    is_other_task = task != state.task or not before
    was = past.seen(state.request).identity.version if state.request else seen.identity.version
    for finding in findings:
        others: list[str] = []
        change = max(finding.changes, key=lambda each: each.added + each.removed, default=None)
        if change and is_other_task and not stays and not (change.is_named and change.kind == "instructions"):
            is_held_text = change.kind in NAMELESS and not is_said(change)
            near = {(change.line + shift) // 20 for shift in (0, 10)} if is_held_text else {0}
            others += (
                cause(*seen.series, change.kind, change.key if change.kind in NAMELESS else "", at)
                for at in sorted(near)
            )
        if was != seen.identity.version and finding.reference and not (change and change.is_named):
            others.append(cause(*seen.series[:2], seen.identity.version))
        yield replace(finding, causes=(*finding.causes, *others))


def compare(seen: Seen, state: Standing, past: Past, config: AlarmConfig) -> Held:
    last, limit = state, leaks.nameless_limit(seen, config)
    if not state.request:
        state = _first_standing(seen, state, past)
    tasks = Tasks(seen, state, past)
    same = tasks.same_task()
    task, mark = (same.task, same.mark) if same else (seen.id, tasks.mark())

    def against_reference(of: Seen, places: Places) -> list[Change]:
        divided = tasks.divided(of, places)
        pinned = divided.reference
        if state.sibling:
            pinned = _with_names_of(pinned, tasks.divided(past.seen(state.sibling), places).held)
        return jumps(changes_between(pinned, divided.held), limit)

    findings, waiting, samples = list[Finding](), tasks.state.waiting, tasks.state.samples
    is_known = samples is None or task == state.reference
    places = tasks.state.places if is_known else tasks.places_for(seen)
    changes = against_reference(seen, places)
    if not is_known and not changes:
        if samples and not same:  # the third task
            tasks.learn(seen.id)
            changes = against_reference(seen, places := tasks.state.places)
            for earlier in map(past.seen, waiting):
                findings += _findings(earlier, against_reference(earlier, places), tasks.reference)
        else:
            if is_open := bool(against_reference(seen, tasks.places_for(seen, generously=False))):
                findings.append(Finding("", ("undecided",), _UNDECIDED, effect="unchecked"))
            samples = samples if same else (seen.id,)
            tasks.state = replace(tasks.state, samples=samples, waiting=waiting + (seen.id,) * is_open)
    divided, widened = divide(tasks.reference.prompt, seen.prompt, places, learns=tasks.learns)
    own = list(_findings(seen, changes, past.seen(state.sibling or state.reference)))

    baseline = past.seen(same.request) if same and (same.request == state.reference or _is_clean(same, past)) else None
    beside = task_jumps(tasks.divided(baseline, places).own, divided.own, config) if baseline else []
    own += _findings(seen, beside, baseline, is_own=True) if baseline else ()
    recent = (*(each for each in tasks.state.recent if each[0] != task), (task, seen.id))[-STAYING_TASKS:]
    tasks.state = replace(tasks.state, recent=recent)
    staying = tasks.staying(divided.own)
    if stays := jumps(changes_between({}, staying), leaks.nameless_limit(None, config)):
        for each in (seen, *(() if last.is_staying else _carriers(seen, staying, past))):
            found = _findings(each, stays, tasks.reference, is_own=True, is_staying=True)
            (own if each is seen else findings).extend(() if each is seen and beside else found)

    own += (*settings.against_reference(seen, tasks.reference), *requests.of_opening(seen, config))
    own += leaks.from_outside(
        seen, {key: item for key, item in seen.prompt.items() if item.key in state.outside}, "first requests carry"
    )
    before = past.seen(last.request).prompt if last.request else seen.prompt
    standing = replace(
        tasks.state,
        places=widened if tasks.state.samples is None and not (changes or beside) else tasks.state.places,
        is_staying=bool(stays),
        task=task,
        mark=mark,
        same_task=baseline and baseline.id,
        tokens=preamble_tokens(seen.parts),
        expected=next((f.reference_tokens or 0 for f in own if f.rule == "jump"), 0),
        growth=sum({(f.tokens or 0) - (f.reference_tokens or 0) for f in own if f.rule == "jump"}),
        previous=last.request or None,
        step="\n".join(change_lines(changes_between(*(_steady(each, tasks.learns) for each in (before, seen.prompt))))),
    )
    return Held(standing, [*findings, *_with_places(own, seen, last, task, past)])


def _is_clean(standing: Standing, past: Past) -> bool:
    return not any(finding.rule == "jump" for finding in past.findings(standing.request))


def _steady(prompt: Items, learns: bool) -> Items:
    return {key: item for key, item in prompt.items() if is_steady(item.kind) and not (learns and is_said(item))}


def _carriers(seen: Seen, staying: Items, past: Past) -> Iterator[Seen]:
    text = sentences_of(staying)
    earlier = (past.seen(standing.request) for standing in past.before(seen.id))
    return itertools.takewhile(lambda each: not lacking(text, sentences_of(each.prompt)), earlier)


def _first_standing(seen: Seen, state: Standing, past: Past) -> Standing:
    """A series' first run is its own reference. Runs on other models tell which names it should have had."""
    outside, sibling = {part.key for part in seen.parts if part.origin == "outside"}, None
    others = past.on_other_models(seen.id)
    names = (
        {c.key for c in changes_between(each.reference, each.held) if c.is_named}
        for other in others
        for each in divide(past.seen(other.reference).prompt, seen.prompt, other.kinds_of_task, learns=False)[:1]
    )
    if others and all(names):
        sibling = others[0].sibling or others[0].reference
    outside &= {key for other in others for key in other.outside} if others else outside
    return replace(
        state, sibling=sibling, outside=tuple(sorted(outside)), places=others[0].kinds_of_task if others else {}
    )


def _with_names_of(own: Items, sibling: Items) -> Items:
    """Sizes and base prompts cannot be compared between models, and names can."""
    lone = {(change.kind, change.key) for change in changes_between(sibling, own) if change.is_named}
    return {key: item for key, item in (own | sibling).items() if (key in own) != (key in lone)} | {
        key: item for key, item in own.items() if key not in lone
    }


def _helpers_prompt(seen: Seen) -> Items:
    """All that its caller wrote, and the project's files, may vary."""
    held = divide(seen.prompt, seen.prompt, {}, learns=seen.identity.learns)[0].held
    return {
        key: item
        for key, item in held.items()
        if not is_said(item) and item.kind != "example" and item.origin != "outside"
    }


def is_same_helper(seen: Seen, reference: Seen) -> bool:
    """A client has several kinds of side request and sub-agent. Adding text to one never makes it another."""
    old, new = (
        sentences_of({k: i for k, i in _helpers_prompt(each).items() if i.kind in NAMELESS})
        for each in (reference, seen)
    )
    return size(lacking(old, new)) < min(_VARYING_TOKENS, size(old) / 2) if old else not new


def compare_helper(seen: Seen, state: Standing, past: Past, config: AlarmConfig) -> Held:
    reference = past.seen(state.reference)
    changes = jumps(changes_between(*map(_helpers_prompt, (reference, seen))), leaks.nameless_limit(seen, config))
    who = "a sub-agent's" if seen.request.kind == "subagent" else "a side request's"
    found = [
        replace(f, text=f.text.replace("first requests", f"{who} prompt")) for f in _findings(seen, changes, reference)
    ]
    found += settings.against_reference(seen, reference) if seen.request.kind == "subagent" else ()
    return Held(state, list(_with_places(found, seen, state, state.task, past)))
