"""Why a turn reused less of the cache than it could have."""

from served.ledger import facts, parts, requests
from served.ledger.store import Ledger
from served.records import Condition, Ending, Launch, Miss, Part

# The end of a prompt is the template's cue for the reply, and a hybrid model resumes a few tokens before it.
SLACK_TOKENS = 32
_BY_LAUNCH_REASON = {"swap": "swap", "idle": "eviction"}


def find_miss(ledger: Ledger, request: int, parent: int, ending: Ending) -> Miss | None:
    before = facts.find(ledger, Ending, parent)
    while before and before.outcome != "ok" and (earlier := requests.get(ledger, parent).parent):  # this is its retry
        parent, before = earlier, facts.find(ledger, Ending, earlier)
    prompt, cached = ending.counts.prompt_tokens, ending.counts.cached_tokens
    if not before or before.outcome != "ok" or ending.outcome != "ok" or not (before.launch and ending.launch):
        return None
    if prompt is None or cached is None or before.counts.prompt_tokens is None:
        return None
    launch = facts.get(ledger, Launch, ending.launch)
    lost = min(before.counts.prompt_tokens, prompt) - cached
    if lost <= SLACK_TOKENS or launch.model != facts.get(ledger, Launch, before.launch).model:
        return None
    old, new = ([p for p in parts.of(ledger, r) if p.kind != "template"] for r in (parent, request))
    position = 0
    for was, now in zip(old, new, strict=False):
        if was.digest != now.digest:
            moved_up = any(part.digest == now.digest for part in old)
            changed = was if moved_up else now
            return Miss(lost, "prefix", _label(changed), position)
        position += was.tokens
    if len(new) < len(old):
        return Miss(lost, "prefix", _label(old[len(new)]), position)
    if launch.condition.upstream:
        return Miss(lost, "unknown")
    if ending.launch != before.launch:
        return Miss(lost, _BY_LAUNCH_REASON.get(launch.reason, "restart"))
    return Miss(lost, "template" if cached and _rerendered(launch.condition, old, new) else "eviction")


def _label(part: Part) -> str:
    return part.name if part.kind in (part.name, "history", "base") else f"{part.kind} {part.name}"


def _rerendered(condition: Condition, old: list[Part], new: list[Part]) -> bool:
    """Some templates drop the reasoning of earlier replies as soon as the user speaks again."""
    user_spoke = any(part.kind != "history" or part.name.endswith("(user)") for part in new[len(old) :])
    return "past_reasoning" in condition.template_omits and user_spoke and bool(old) and old[-1].name.endswith("(tool)")
