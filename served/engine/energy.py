"""The GPUs' energy, shared out among the requests that were running while it was used."""

import asyncio
import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import pynvml

from served.gpu import Gpu


class EnergyMeter:
    """Reading a counter can take milliseconds, so one thread does it, in the order in which requests start and end."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="energy")
        self._millijoules: dict[str, int] = {}  # each GPU's counter, when it was last read
        self._shares: dict[str, dict[object, float]] = {}  # for each GPU, the joules of each running request

    def start(self, request: object, gpus: Sequence[Gpu]) -> None:
        if gpus:
            self._thread.submit(self._start, request, gpus)

    async def stop(self, request: object, gpus: Sequence[Gpu]) -> float | None:
        """Its joules, or None where a card has no counter."""
        return (
            await asyncio.shield(asyncio.wrap_future(self._thread.submit(self._stop, request, gpus))) if gpus else None
        )

    def _start(self, request: object, gpus: Sequence[Gpu]) -> None:
        for gpu in filter(self._share_out, gpus):
            self._shares[gpu.uuid][request] = 0

    def _stop(self, request: object, gpus: Sequence[Gpu]) -> float | None:
        shares = [(self._share_out(gpu), self._shares[gpu.uuid].pop(request, None)) for gpu in gpus]
        known = [joules for is_read, joules in shares if is_read and joules is not None]
        return round(sum(known), 3) if len(known) == len(gpus) else None

    def _share_out(self, gpu: Gpu) -> bool:
        running = self._shares.setdefault(gpu.uuid, {})
        with contextlib.suppress(pynvml.NVMLError):
            now = pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu.handle)
            used, self._millijoules[gpu.uuid] = max(0, now - self._millijoules.get(gpu.uuid, now)), now
            for request in running:
                running[request] += used / 1000 / len(running)
            return True
        return False
