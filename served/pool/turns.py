"""How long a loaded model keeps its place while a request for another one waits."""

from collections.abc import Sequence
from typing import NamedTuple

# A swap also costs the restores after it, so a turn of this many swaps' time keeps them to about a tenth.
TURN_IN_SWAPS = 20
_MAX_PAUSE_SECONDS = 30


class Turn(NamedTuple):
    ready_at: float
    swap_seconds: float
    wanted_at: float  # since when the other request has waited
    max_wait_seconds: float

    @property
    def deadline(self) -> float:
        return self.wanted_at + self.max_wait_seconds

    @property
    def end(self) -> float:
        return min(self.deadline, max(self.wanted_at, self.ready_at + TURN_IN_SWAPS * self.swap_seconds))

    def admits(self, now: float, running_since: Sequence[float]) -> bool:
        """After its end, free slots are still used for as long as a reply from before then holds up the swap."""
        return now < self.end or (now < self.deadline and any(since <= self.end for since in running_since))

    def idle_until(self, used_at: float) -> float:
        """A trial's pause is waited out for as long as a swap there and back would take."""
        return min(self.end, used_at + min(2 * self.swap_seconds, _MAX_PAUSE_SECONDS))
