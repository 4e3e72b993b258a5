"""Follows the engine's log: for why it failed, and for the figures that some replies leave out."""

import asyncio
import contextlib
import re
from collections import deque
from dataclasses import dataclass

_SLOT_LINE = re.compile(r"slot +\S+ id +(\d+) \| task \d+ \| +(.*)")
_TIMING = re.compile(r"(prompt )?eval time = +([\d.]+) ms / +(\d+) tokens")
_DRAFT = re.compile(r"draft acceptance = \S+ \( *(\d+) accepted / +(\d+) generated")
_OFFLOADED = re.compile(r"offloaded (\d+)/(\d+) layers")
_PROBLEM = re.compile(r"error|fail|invalid|unknown|unable|cannot|not supported|assert|abort", re.IGNORECASE)
_OUT_OF_MEMORY = re.compile(r"out of memory|failed to allocate|unable to allocate|bad_alloc", re.IGNORECASE)


@dataclass
class Report:
    """The engine's account of one finished generation."""

    computed_tokens: int = 0
    output_tokens: int | None = None
    prefill_seconds: float = 0
    decode_seconds: float = 0
    draft_tokens: int = 0
    draft_accepted: int = 0


class EngineLog:
    def __init__(self) -> None:
        self.offloaded: list[tuple[int, int]] = []
        self.out_of_memory = False
        self._problems: deque[str] = deque(maxlen=6)
        self._open: dict[int, Report] = {}
        self._done: dict[int, Report] = {}
        self._reported = asyncio.Event()

    async def follow(self, stream: asyncio.StreamReader) -> None:
        while not stream.at_eof():
            with contextlib.suppress(ValueError):  # a line longer than the reader's limit
                self.take((await stream.readline()).decode(errors="replace"))

    def take(self, line: str) -> None:
        if match := _SLOT_LINE.match(line):
            self._slot_line(int(match[1]), match[2])
        elif match := _OFFLOADED.search(line):
            self.offloaded.append((int(match[1]), int(match[2])))
        # A line about a request can quote its text, which must not reach another client in an error.
        elif _PROBLEM.search(line) and not re.search(r"got exception|task id|pars", line):
            self._problems.append(line.strip()[:240])
            self.out_of_memory |= bool(_OUT_OF_MEMORY.search(line))

    def _slot_line(self, slot: int, said: str) -> None:
        if said.startswith("processing task"):
            self._open[slot] = Report()
        elif (report := self._open.get(slot)) is None:
            return
        elif match := _TIMING.match(said):
            if match[1]:
                report.prefill_seconds, report.computed_tokens = float(match[2]) / 1000, int(match[3])
            else:
                report.decode_seconds, report.output_tokens = float(match[2]) / 1000, int(match[3])
        elif match := _DRAFT.match(said):
            report.draft_accepted, report.draft_tokens = int(match[1]), int(match[2])
        elif said.startswith("stop processing"):
            self._done[slot] = self._open.pop(slot)
            self._reported.set()

    def forget(self, slot: int) -> None:
        self._done.pop(slot, None)

    async def report(self, slot: int, output_tokens: int | None) -> Report | None:
        """Of the generation that has just ended on this slot. The log can trail the reply by a moment."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2):
                while slot in self._open or slot not in self._done or self._done[slot].output_tokens != output_tokens:
                    self._reported.clear()
                    await self._reported.wait()
                return self._done.pop(slot)
        return None

    def last_words(self) -> str:
        return " | ".join(self._problems)

    def clear_problems(self) -> None:
        self._problems.clear()
        self.out_of_memory = False
