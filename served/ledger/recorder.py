"""Writes facts for the gateway, in order, on a thread of its own."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from served.errors import LedgerError
from served.ledger import facts
from served.ledger.store import Ledger, explained
from served.records import Arrival, Ending, Json, Launch, ReplyText

log = logging.getLogger(__name__)
T = TypeVar("T")


class Recorder:
    def __init__(self, state_dir: Path) -> None:
        self._ledger = Ledger(state_dir, create=True, busy_seconds=5, urgent=True)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="recorder")
        self._unwritten: dict[int, tuple[Ending, ReplyText | None]] = {}
        self._rules: Json | None = None
        self._written_rules: Json | None = None
        self._failed_at = 0.0
        self.problem: str | None = None
        self.on_ending: Callable[[], None] = lambda: None
        if interrupted := self._write(lambda: facts.close_interrupted(self._ledger, time.time()), durable=True):
            log.warning(
                "%d requests were in flight when served last stopped. They are marked interrupted.", interrupted
            )

    def arrive(self, arrival: Arrival, body: bytes | None) -> asyncio.Future[int]:
        return self._submit(lambda: facts.arrive(self._ledger, arrival, body), durable=False)

    async def end(self, request: int, ending: Ending, said: ReplyText | None) -> None:
        """On the disk when this returns. If it raises, the request is recorded as failed once writing works again."""

        def write() -> None:
            try:
                self._write(lambda: facts.end(self._ledger, request, ending, said), durable=True)
            except LedgerError as error:
                lost = replace(ending, outcome="failed", error=str(error)) if ending.outcome == "ok" else ending
                self._unwritten[request] = lost, said
                raise

        await asyncio.shield(asyncio.wrap_future(self._thread.submit(write)))
        self.on_ending()

    async def launched(self, launch: Launch) -> int:
        return await self._submit(lambda: facts.append(self._ledger, launch), durable=False)

    def set_rules(self, settings: Json) -> None:
        """They are written with the next fact, and so before any request that arrives later."""
        self._rules = settings

    async def head(self) -> str:
        return await self._submit(lambda: facts.head_text(self._ledger), durable=False)

    async def try_again(self) -> None:
        """Finds out whether writing works again, without waiting for a request."""
        if self.problem:
            with contextlib.suppress(LedgerError):
                await self._submit(lambda: self._ledger.move_cursor("tried", time.time_ns()), durable=True)

    async def close(self) -> None:
        try:
            await self._submit(lambda: facts.close_interrupted(self._ledger, time.time()), durable=True)
            log.info("Ledger head: %s", await self.head())
        finally:
            self._thread.shutdown()
            self._ledger.close()

    def _submit(self, action: Callable[[], T], *, durable: bool) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._thread.submit(self._write, action, durable=durable))

    def _write(self, action: Callable[[], T], *, durable: bool) -> T:
        if self.problem and time.monotonic() - self._failed_at < 1:  # or each one queued would wait out the same lock
            raise LedgerError(self.problem)
        try:
            self._ledger.check_in_place()
            with explained(self._ledger.state_dir):
                self._ledger.run(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            changes, rules = self._ledger.db.total_changes, self._rules
            with self._ledger.transaction():
                if rules is not None and rules != self._written_rules:
                    facts.set_rules(self._ledger, rules, time.time())
                for request, unwritten in self._unwritten.items():
                    facts.end(self._ledger, request, *unwritten)
                result = action()
        except LedgerError as error:
            if not self.problem:
                log.error("Refusing inference until requests can be recorded: %s", error)
            self.problem, self._failed_at = str(error), time.monotonic()
            raise
        self._unwritten.clear()
        self._written_rules = rules
        if self.problem and self._ledger.db.total_changes > changes:
            log.info("Recording again.")
            self.problem = None
        return result
