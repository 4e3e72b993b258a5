"""What the audit's routes are given, and the check that stands before each."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from starlette.requests import Request

from served.errors import DamagedRecordError, LedgerError, NotFoundError, ServedError
from served.gateway.access import presents
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.reports.models import ModelView

T = TypeVar("T")


@dataclass(frozen=True)
class Admin:
    state_dir: Path
    token: str
    catch_up: Callable[[], Awaitable[None]]
    check: Callable[[], Awaitable[None]]
    problems: Callable[[], list[str]]
    models: Callable[[], Awaitable[list[ModelView]]]
    load: Callable[[str | None], Awaitable[list[str]]]
    unload: Callable[[str | None], Awaitable[list[str]]]

    @property
    def cookie_name(self) -> str:
        """Browsers share cookies between ports, so each daemon has its own."""
        return f"served-{hashlib.sha256(str(self.state_dir).encode()).hexdigest()[:8]}"

    def admits(self, request: Request, *also: str) -> bool:
        return presents(request.headers, [self.token], *also)

    async def read(self, query: Callable[[Ledger], T], *, judged: bool = False) -> T:
        """With `judged`, the rules run first, as a verdict needs."""

        def run() -> T:
            with Ledger(self.state_dir) as ledger, ledger.transaction("DEFERRED"):
                return query(ledger)

        await (self.check if judged else self.catch_up)()
        return await asyncio.to_thread(run)

    async def write(self, change: Callable[[Ledger], None]) -> None:
        def run() -> None:
            with Ledger(self.state_dir) as ledger:
                change(ledger)

        await asyncio.to_thread(run)


def status_of(error: ServedError) -> int:
    statuses = {NotFoundError: 404, LedgerError: 503, DamagedRecordError: 500}
    return statuses.get(type(error), 400)


def selection_of(request: Request) -> Selection:
    return Selection.parse(request.query_params.get("select", ""), time.time())


def limit_of(request: Request, default: int = 50) -> int:
    limit = request.query_params.get("limit", str(default))
    if not (limit.isascii() and limit.isdigit() and len(limit) < 6 and 0 < int(limit) <= 10000):
        raise ServedError("limit must be a whole number from 1 to 10000.")
    return int(limit)
