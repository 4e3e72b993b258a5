"""Whether a save or a restore is quicker than computing the tokens again."""

import time
import zlib
from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from served.warm.prompt_key import CachedPrefix

BYTES_PER_TOKEN = 4  # of a prompt key
Occasion = Literal["awaits tools", "replied", "directory"]
_UNDECIDED_SECONDS = 120


class Rates(NamedTuple):
    prefill_tokens_per_second: float
    save_bytes_per_second: float
    restore_bytes_per_second: float


def restore_gain(rates: Rates, size_bytes: float, tokens_spared: float) -> float:
    """In seconds, and negative for a loss."""
    return tokens_spared / rates.prefill_tokens_per_second - size_bytes / rates.restore_bytes_per_second


def save_gain(rates: Rates, size_bytes: float, tokens_spared: float, expected_uses: float) -> float:
    return (
        expected_uses * max(0, restore_gain(rates, size_bytes, tokens_spared))
        - size_bytes / rates.save_bytes_per_second
    )


@dataclass
class Meter:
    """A running rate, in which large and recent pieces of work count most. It starts from a guess of little weight."""

    amount: float
    seconds: float

    def add(self, amount: float, seconds: float) -> None:
        kept = 4 * self.amount / (4 * self.amount + amount)
        self.amount, self.seconds = self.amount * kept + amount, self.seconds * kept + seconds

    @property
    def rate(self) -> float:
        return self.amount / self.seconds


@dataclass
class _Candidate:
    occasion: Occasion
    mark: tuple[int, int]
    since: float = field(default_factory=time.monotonic)
    was_wanted: bool = False


class Odds:
    """How often a prompt that could be saved on each occasion was wanted again, whether it was saved or not."""

    def __init__(self) -> None:
        self._candidates = deque[_Candidate](maxlen=32)

    def offer(self, occasion: Occasion, prefix: CachedPrefix) -> float:
        """Notes one more, and gives the chance that it will be wanted."""
        settled = time.monotonic() - _UNDECIDED_SECONDS
        known = [
            c.was_wanted for c in self._candidates if c.occasion == occasion and (c.was_wanted or c.since < settled)
        ]
        self._candidates.append(_Candidate(occasion, prefix.marks[-1]))
        return (sum(known) + 1) / (len(known) + (1 if occasion == "awaits tools" else 2))

    def see(self, data: bytes) -> None:
        for candidate in self._candidates:
            length, checksum = candidate.mark
            candidate.was_wanted = candidate.was_wanted or zlib.crc32(memoryview(data)[:length]) == checksum
