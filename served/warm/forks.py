"""Where the runs of a series part ways, and having the engine compute a prompt up to there."""

from collections import deque
from typing import NamedTuple

from served.engine.launcher import Engine
from served.warm.keeper import WORTHWHILE_BYTES
from served.warm.prompt_key import PromptKey, shared_length
from served.wire.api import Primed

_WORTHWHILE_TOKENS = 128
_REMEMBERED_SERIES, _REMEMBERED_BYTES = 24, 512 << 10


class Origin(NamedTuple):
    series: tuple[str, ...]
    directory: str | None


class Forks:
    def __init__(self) -> None:
        self._preambles: dict[tuple[str, ...], deque[bytes]] = {}  # the series that ran last comes last

    def see(self, origin: Origin, prompt_key: PromptKey) -> list[bytes]:
        """Notes a first request, and returns the others of its series."""
        earlier = self._preambles[origin.series] = self._preambles.pop(origin.series, deque(maxlen=4))
        if len(self._preambles) > _REMEMBERED_SERIES:
            del self._preambles[next(iter(self._preambles))]
        others, own = list(earlier), prompt_key.data[:_REMEMBERED_BYTES]
        if own not in earlier:
            earlier.append(own)
        return [other for other in others if other != own]

    def choose(self, origin: Origin, prompt_key: PromptKey) -> int:
        """The offset at which to snapshot a first request. Until its series has had another, it is a guess."""
        task, directory = prompt_key.text_start(prompt_key.last_user), origin.directory
        fork = max((shared_length(prompt_key.data, other) for other in self.see(origin, prompt_key)), default=0)
        if task > fork - task:  # or else most of what they share is in the user's message, ahead of the task
            fork = min(fork, task)
        if fork < WORTHWHILE_BYTES:
            fork = min(task, prompt_key.first_mention(directory)) if directory and len(directory) > 1 else task
        return prompt_key.line_start(fork)


class Primer:
    """Has the engine compute a prompt in stages, ahead of the request.

    The request goes on from there, so this is work that it would have done anyway. It has to be done apart, since
    the state of a hybrid model cannot be wound back afterwards.
    """

    def __init__(self, engine: Engine, slot: int, prompt_key: PromptKey) -> None:
        self._engine, self._slot, self._prompt_key = engine, slot, prompt_key
        self._prompt, self._tokens = b"", list[int]()

    async def advance(self, place: int) -> Primed | None:
        """To this place in the prompt key. Returns what that took, or None if it was not worth doing."""
        if not self._tokens:
            self._prompt = await self._render(None)
            self._tokens = await self._tokenize(self._prompt)
        if len(self._tokens) >= (self._engine.condition.context or 0):
            return None
        own = await self._tokenize(self._prompt[: shared_length(self._prompt, await self._render(place))])
        # The last token may merge with whatever follows it in another run.
        stop = next((n for n, (a, b) in enumerate(zip(own, self._tokens, strict=False)) if a != b), len(own) - 1)
        if stop < _WORTHWHILE_TOKENS:
            return None
        body = {"prompt": self._tokens[:stop], "n_predict": 0, "id_slot": self._slot, "response_fields": ["timings"]}
        timings = (await self._engine.process.call("/completion", body))["timings"]
        return Primed(timings["prompt_n"], timings["prompt_ms"])

    async def _render(self, break_at: int | None) -> bytes:
        answer = await self._engine.process.call("/apply-template", self._prompt_key.as_request(break_at))
        return str(answer["prompt"]).encode()

    async def _tokenize(self, text: bytes) -> list[int]:
        body = {"content": text.decode(errors="ignore"), "add_special": True}
        return list((await self._engine.process.call("/tokenize", body))["tokens"])
