"""The daemon's handle on the analysis process."""

import asyncio
import contextlib
import logging
import sys
import time
from pathlib import Path

import msgspec

from served.analysis.progress import is_current
from served.engine.process import spawn
from served.errors import LedgerError, ServedError
from served.ledger.store import Ledger

log = logging.getLogger(__name__)
_GATHER_SECONDS, _STUCK_SECONDS = 0.25, 300


class AnalysisProcess:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._worker: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._wanted = asyncio.Event()
        self._crashed_at: list[int] = []
        self._following = asyncio.create_task(self._follow())
        self.behind_since: float | None = None

    def nudge(self) -> None:
        self.behind_since = self.behind_since or time.monotonic()
        self._wanted.set()

    async def catch_up(self, *, with_alarms: bool = False) -> None:
        order = asyncio.create_task(self._order(with_alarms))  # one who leaves must not leave an answer unread
        order.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(order)

    async def wait_briefly(self) -> None:
        """Up to a second, so that a scrape just after a request counts it."""
        for _ in range(100):
            if not self.behind_since:
                return
            await asyncio.sleep(0.01)

    async def close(self) -> None:
        self._following.cancel()
        if self._worker:
            with contextlib.suppress(ProcessLookupError):
                self._worker.kill()  # each step is a transaction, so nothing is lost
            await self._worker.wait()

    async def _follow(self) -> None:
        while await self._wanted.wait():
            await asyncio.sleep(_GATHER_SECONDS)
            try:
                await self.catch_up()
            except ServedError as error:
                log.error("The analysis is behind: %s", error)
                await asyncio.sleep(5)
                self._wanted.set()

    async def _order(self, with_alarms: bool) -> None:
        async with self._turn:
            for _ in range(3):
                if self._following.cancelling():
                    break
                self._wanted.clear()
                started = time.monotonic()
                if answer := await self._ask(with_alarms):
                    if problem := msgspec.json.decode(answer):
                        raise LedgerError(problem)
                    self.behind_since = started if self._wanted.is_set() else None
                    return
                self._worker = None
                self._crashed_at = [*self._crashed_at[-1:], (await asyncio.to_thread(self._cursors))[0] + 1]
            raise LedgerError("the analysis process stopped. See the daemon's log.")

    async def _ask(self, with_alarms: bool) -> bytes:
        if self._worker is None or self._worker.returncode is not None:
            twice = len(self._crashed_at) == 2 and len(set(self._crashed_at)) == 1
            arguments = (str(self._state_dir), str(self._crashed_at[0] if twice else 0))
            pipe = asyncio.subprocess.PIPE
            self._worker = await spawn(sys.executable, "-P", "-m", "served.worker", *arguments, stdin=pipe, stdout=pipe)
        assert self._worker.stdin
        assert self._worker.stdout
        with contextlib.suppress(ConnectionError, RuntimeError):  # it has just died, which the read will show
            self._worker.stdin.write(msgspec.json.encode(with_alarms) + b"\n")
        seen = None
        while True:
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(self._worker.stdout.readline(), _STUCK_SECONDS)
            if seen == (seen := await asyncio.to_thread(self._cursors)):
                log.error("The analysis has not moved for %d s. Starting it again.", _STUCK_SECONDS)
                self._worker.kill()

    def _cursors(self) -> tuple[int, int]:
        with Ledger(self._state_dir) as ledger:
            return ledger.cursor_at("analysis" if is_current(ledger) else "rebuild"), ledger.cursor_at("watch")
