"""Whether a save or a restore is quicker than computing the tokens again."""

from dataclasses import dataclass, field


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
class Transfers:
    """Between the engine and one place where snapshots are kept."""

    saves: Meter = field(default_factory=lambda: Meter(250e6, 0.2))
    restores: Meter = field(default_factory=lambda: Meter(250e6, 0.2))
    written_bytes: int = 0

    def restore_gain(self, size_bytes: float, seconds_spared: float) -> float:
        """In seconds, and negative for a loss."""
        return seconds_spared - size_bytes / self.restores.rate

    def save_gain(self, size_bytes: float, seconds_spared: float, expected_uses: float) -> float:
        return expected_uses * max(0, self.restore_gain(size_bytes, seconds_spared)) - size_bytes / self.saves.rate
