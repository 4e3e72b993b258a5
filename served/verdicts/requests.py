"""The rules about one request of a run."""

from collections.abc import Iterable, Iterator

from served.config.schema import AlarmConfig
from served.prompt.clients import client_named
from served.prompt.diff import changes_between, items_of, key_of
from served.prompt.parts import preamble_tokens
from served.records import MAIN_KINDS, Part
from served.verdicts import leaks, settings
from served.verdicts.findings import Finding, Seen, cause
from served.verdicts.verdict import is_malformed

REWRITE_TOKENS, HEADING_TOKENS = 1024, 128


def findings_of(
    seen: Seen, root: Seen | None, first: Seen | None, parent: Seen | None, config: AlarmConfig
) -> Iterator[Finding]:
    """`root` started its conversation, and `first` its run. Each is None unless it has ended."""
    yield from leaks.forbidden(seen, config)
    if not seen.request.opens or is_malformed(seen.record):
        is_judged = first and first.request.opens and not is_malformed(first.record)
        yield from leaks.outside(seen, first if is_judged else None, config)
    if root and root is not seen and seen.request.kind in (*MAIN_KINDS, "subagent"):
        yield from leaks.jump(seen, root, config)
        yield from settings.during_run(seen, root, parent)
    yield from settings.sampler_override(seen)
    yield from _prefix_rewrite(seen, parent)
    yield from _gaps(seen)


def of_opening(seen: Seen, config: AlarmConfig) -> Iterator[Finding]:
    """A preamble that is too large from the first run on makes no jump."""
    preamble, context = preamble_tokens(seen.parts), seen.condition and seen.condition.context
    reserve = client_named(seen.identity.client).output_reserve(seen.arrival.output_limit, context or 0)
    if context and (room := context - preamble - reserve) < config.min_room * context:
        text = (
            f"a preamble of {preamble:,} tokens and an output reserve of {reserve:,} "
            f"leave {max(room, 0):,} of {context:,} tokens to work in"
        )
        advice = ("Raise the model's context, or shrink the preamble.",)
        yield Finding("room", (cause(*seen.series[:2], "room", context),), text, advice, tokens=preamble)
    if (limit := config.max_preamble_tokens) and preamble > limit:
        text = f"the preamble has {preamble:,} tokens, and max_preamble_tokens is {limit:,}"
        causes = (cause(*seen.series[:2], "preamble", limit),)
        yield Finding("budget", causes, text, tokens=preamble, reference_tokens=limit)


def _gaps(seen: Seen) -> Iterable[Finding]:
    has_vocabulary = seen.condition and seen.condition.vocabulary_sha256
    if seen.ending.outcome == "ok" and seen.fingerprint.settings is None:
        return [unchecked("its text could not be read")]
    if seen.request.opens and has_vocabulary and any(part.estimated for part in seen.parts):
        return [unchecked("its model's tokenizer could not be opened")]
    return []


def unchecked(reason: str) -> Finding:
    return Finding("", (reason,), f"request {{}} could not be judged: {reason}", effect="unchecked")


def _prefix_rewrite(seen: Seen, parent: Seen | None) -> Iterator[Finding]:
    if not (miss := seen.request.miss) or miss.cause != "prefix" or miss.lost_tokens < REWRITE_TOKENS:
        return
    is_usual = client_named(seen.identity.client).rewrites_history and miss.part != "system prompt"
    if not is_usual and not (parent and _is_own_work(parent.parts, seen.parts)):
        text = f"the client rewrote its prefix mid-run, and {miss.lost_tokens:,} tokens were computed again"
        where = (f"The first change is in {miss.part}, near token {miss.at_token:,}.",)
        causes = (cause(*seen.series[:2], "rewrite"),)
        yield Finding("prefix_rewrite", causes, text, where, "notice", tokens=miss.lost_tokens)


def _is_own_work(before: list[Part], after: list[Part]) -> bool:
    """Whether the agent's edits to its project's files, or tools that it loaded, are all that changed."""
    changes = changes_between(*(items_of(p for p in parts if p.kind != "template") for parts in (before, after)))
    own = {key_of(part) for part in (*before, *after) if part.origin == "project"}
    is_own = [(c.kind, c.key) in own or (c.kind in ("tool", "skill") and c.change == "added") for c in changes]
    return any(is_own) and all(
        # A client puts a heading over the project's files or skills, once there are any.
        mine
        or change.change == "added"
        or (change.kind in ("base", "reminder") and abs(change.tokens) < HEADING_TOKENS)
        for mine, change in zip(is_own, changes, strict=True)
    )
