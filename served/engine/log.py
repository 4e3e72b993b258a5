"""Follows the engine's log: for why it failed, and for the figures that some replies leave out."""

import asyncio
import contextlib
import re
import time
from collections import defaultdict, deque
from dataclasses import dataclass

_SLOT_LINE = re.compile(r"slot +\S+ id +(\d+) \| task \d+ \| +(.*)")
_TIMING = re.compile(r"(prompt )?eval time = +([\d.]+) ms / +(\d+) tokens")
_DRAFT = re.compile(r"draft acceptance = \S+ \( *(\d+) accepted / +(\d+) generated")
_STOPPED = re.compile(r"n_tokens = (\d+), truncated = (\d)")
_BUFFER = re.compile(r"load_tensors: +(\S+) model buffer size = +([\d.]+) MiB")
_CACHE = re.compile(r"llama_kv_cache: size = +([\d.]+) MiB \( *(\d+) cells, +\d+ layers, +\d+/(\d+) seqs")
_CONTEXT = re.compile(r"llama_context: n_ctx_seq += (\d+)")
_WINDOW = re.compile(r"print_info: n_swa += (\d+)")
_NO_REWIND = re.compile(r"llama_memory_recurrent: |cmn .*(?:bounded|does not support) partial sequence removal")
_NO_DRIVER = re.compile(r"libcuda\.so\.1: cannot open|failed to initialize CUDA: .*")
_PROBLEM = re.compile(r"error|fail|invalid|unknown|unable|cannot|not supported|assert|abort", re.IGNORECASE)
_OUT_OF_MEMORY = re.compile(
    r"(?:ggml_|llama_|alloc_|graph_|CUDA error|  what\(\)).{0,200}"
    r"(?:out of memory|(?:failed|unable) to allocate|bad_alloc|resource allocation failed|CUBLAS_STATUS_ALLOC_FAILED)"
)


def missing_driver(said: str) -> str | None:
    if not (match := _NO_DRIVER.search(said)):
        return None
    cause = "libcuda.so.1 is missing" if match[0].startswith("libcuda") else match[0].partition(": ")[2].strip()
    return (
        f"the engine is built for CUDA, and finds no NVIDIA driver that it can use ({cause}). "
        "Install or update the driver, so that `nvidia-smi` works."
    )


@dataclass
class Report:
    """The engine's account of one generation that has stopped."""

    computed_tokens: int = 0
    output_tokens: int | None = None
    prefill_seconds: float = 0
    decode_seconds: float = 0
    draft_tokens: int = 0
    draft_accepted: int = 0
    slot_tokens: int | None = None
    truncated: bool = False  # the context was full


class EngineLog:
    def __init__(self) -> None:
        self.buffers: dict[str, float] = {}  # the MiB of the model's own weights on each device
        self.window: int | None = None
        self.bytes_per_token = 0.0  # of the caches that hold a whole conversation
        self._context = 0
        self.cannot_rewind = False
        self.has_slow_attention = False
        self.no_driver: str | None = None
        self._has_loaded_weights = False
        self._problems: deque[tuple[float, str]] = deque(maxlen=32)
        self._open: dict[int, Report] = {}
        self._done: dict[int, Report] = {}
        self._reported = asyncio.Event()
        self.stopped = defaultdict[int, asyncio.Event](asyncio.Event)  # by slot, since it was last forgotten

    async def follow(self, stream: asyncio.StreamReader) -> None:
        while not stream.at_eof():
            with contextlib.suppress(ValueError):  # a line longer than the reader's limit
                self.take((await stream.readline()).decode(errors="replace"))

    def take(self, line: str) -> None:
        if match := _SLOT_LINE.match(line):
            self._slot_line(int(match[1]), match[2])
        elif match := _BUFFER.match(line):
            if not self._has_loaded_weights:  # a draft model's follow
                device = "CPU" if match[1].startswith("CPU") or "_Host" in match[1] else match[1]
                self.buffers[device] = round(self.buffers.get(device, 0) + float(match[2]), 2)
        elif line.startswith("llama_context:") and not _PROBLEM.search(line):
            self._has_loaded_weights = True
            self._context = int(match[1]) if (match := _CONTEXT.match(line)) else self._context
        elif match := _CACHE.match(line):
            mib, cells, sequences = map(float, match.groups())
            self.bytes_per_token += mib * 2**20 / cells / sequences if cells >= self._context else 0
        elif match := _WINDOW.match(line):
            self.window = int(match[1]) if self.window is None else self.window
        elif _NO_REWIND.match(line):
            self.cannot_rewind = True
        elif line.startswith("ggml_cuda") and "no FlashAttention vector kernel" in line:
            self.has_slow_attention = True
        elif not self.buffers and (problem := missing_driver(line)):
            self.no_driver = problem
        elif _OUT_OF_MEMORY.match(line) or _PROBLEM.search(line):
            self._problems.append((time.monotonic(), line[:240]))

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
            if match := _STOPPED.search(said):
                report.slot_tokens, report.truncated = int(match[1]), match[2] == "1"
            self._done[slot] = self._open.pop(slot)
            self._reported.set()
            self.stopped[slot].set()

    def forget(self, slot: int) -> None:
        self._done.pop(slot, None)
        self.stopped[slot].clear()

    async def report(self, slot: int, output_tokens: int | None) -> Report | None:
        """Of the generation that has just ended on this slot. The log can trail the reply by a moment."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2):
                while (
                    slot in self._open
                    or slot not in self._done
                    or output_tokens not in (None, self._done[slot].output_tokens)
                ):
                    self._reported.clear()
                    await self._reported.wait()
                return self._done.pop(slot)
        return None

    def _recent_problems(self) -> list[str]:
        return [line for at, line in self._problems if time.monotonic() - at < 10]

    @property
    def out_of_memory(self) -> bool:
        return any(map(_OUT_OF_MEMORY.match, self._recent_problems()))

    def last_words(self) -> str:
        """Once the engine has taken requests these can quote one, so they are then for the operator alone."""
        return " | ".join(line.strip() for line in self._recent_problems()[-6:])
