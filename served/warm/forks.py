"""Where the runs of a series part ways, and having the engine compute a prompt up to there."""

from collections import deque
from typing import Any, NamedTuple

from served.engine.launcher import Engine
from served.warm.outline import Outline, shared_length
from served.wire.api import Primed

WORTHWHILE_BYTES = 1024  # about 250 tokens
_WORTHWHILE_TOKENS = 128
_REMEMBERED_SERIES, _REMEMBERED_BYTES = 24, 512 << 10


class Origin(NamedTuple):
    series: tuple[str, ...]
    directory: str | None


class Forks:
    def __init__(self) -> None:
        self._openings: dict[tuple[str, ...], deque[bytes]] = {}  # the series that ran last comes last

    def choose(self, origin: Origin, outline: Outline, covered: int) -> int | None:
        """Where this opening left the one most like it. For the first of its kind, where the next is likely to."""
        task, directory = outline.text_start(outline.last_user), origin.directory
        earlier = self._openings[origin.series] = self._openings.pop(origin.series, deque(maxlen=4))
        if len(self._openings) > _REMEMBERED_SERIES:
            del self._openings[next(iter(self._openings))]
        preamble = outline.data[: min(task, _REMEMBERED_BYTES)]
        fork = max((shared_length(preamble, other) for other in earlier), default=0)
        if preamble not in earlier:
            earlier.append(preamble)
        if fork < WORTHWHILE_BYTES:
            fork = min(task, outline.first_mention(directory)) if directory and len(directory) > 1 else task
        fork = outline.line_start(fork)
        return fork if fork > covered + WORTHWHILE_BYTES else None


async def prime(engine: Engine, slot: int, outline: Outline, fork: int) -> tuple[int, Primed] | None:
    """Leaves the slot at the fork, and returns its length in tokens.

    The request goes on from there, so this is work that it would have done anyway. It has to be done apart, since
    the state of a hybrid model cannot be wound back to the fork afterwards.
    """

    async def render(break_at: int | None) -> str:
        return str((await engine.process.call("/apply-template", outline.as_request(break_at)))["prompt"])

    async def tokenize(text: str) -> Any:
        return (await engine.process.call("/tokenize", {"content": text, "add_special": True}))["tokens"]

    prompt = await render(None)
    tokens, encoded = await tokenize(prompt), prompt.encode()

    async def tokens_before(place: int) -> int:
        shared = encoded[: shared_length(encoded, (await render(place)).encode())].decode(errors="ignore")
        own = await tokenize(shared)
        # The last token may merge with whatever follows it in another run.
        return next((n for n, (a, b) in enumerate(zip(own, tokens, strict=False)) if a != b), len(own) - 1)

    stops = [await tokens_before(fork)]
    if stops[0] < _WORTHWHILE_TOKENS or len(tokens) >= (engine.condition.context or 0):
        return None
    if engine.plan.weights.header.checkpointed and WORTHWHILE_BYTES < outline.first_user < fork - 64:
        # The engine would have made a checkpoint here by itself. It makes one 4 tokens before the end of any prompt.
        stops.insert(0, min(stops[0], await tokens_before(outline.text_start(outline.first_user)) + 4))
    computed, milliseconds = 0, 0.0
    for stop in dict.fromkeys(stops):
        body = {"prompt": tokens[:stop], "n_predict": 0, "id_slot": slot, "response_fields": ["timings"]}
        timings = (await engine.process.call("/completion", body))["timings"]
        computed, milliseconds = computed + timings["prompt_n"], milliseconds + timings["prompt_ms"]
    return stops[-1], Primed(computed, milliseconds)
