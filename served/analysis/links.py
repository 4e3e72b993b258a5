"""How a request finds earlier ones. It sees only what was written before it, so a rebuild comes to the same answer."""

import hashlib

from served.ledger import facts, requests, runs
from served.ledger.requests import Request
from served.ledger.store import Ledger
from served.records import Arrival, Ending

ACTIVE_SECONDS = 1800
_ANY_CLIENT, _ANY_TAG = ("any client",), ("any tag", "family", "helper", "scaffolded")


class Links:
    """Links are kept apart by source, client and `run` tag, but for the kinds above."""

    def __init__(self, ledger: Ledger, seq: int, arrival: Arrival, client: str) -> None:
        self._ledger, self._seq, self._arrival, self._client = ledger, seq, arrival, client
        self.tag = arrival.tags.get("run")

    def _key(self, kind: str, value: str) -> bytes:
        client, tag = self._client * (kind not in _ANY_CLIENT), None if kind in _ANY_TAG else self.tag
        return hashlib.sha256(repr((self._arrival.source, client, tag, kind, value)).encode()).digest()[:12]

    def add(self, kind: str, value: str | None, request: int) -> None:
        if value:
            runs.link(self._ledger, self._key(kind, value), request)

    def find(self, kind: str, value: str | None, limit: int = 16) -> list[int]:
        """Requests, the newest first."""
        return runs.linked(self._ledger, self._key(kind, value), limit) if value else []

    def latest_run(self, kind: str, value: str | None) -> int | None:
        return next(map(self.run_of, self.find(kind, value, 1)), None)

    def active_runs(self, kind: str, value: str | None, seconds: float = ACTIVE_SECONDS) -> list[int]:
        """The one that was heard from last comes first."""
        heard = {run: self._last_heard(run) for run in map(self.run_of, self.find(kind, value))}
        return sorted((run for run in heard if self._arrival.time - heard[run] <= seconds), key=lambda run: -heard[run])

    def only_run(self, kind: str, value: str | None) -> int | None:
        """The newest run linked to this value, if it was heard from lately and no other was since it started."""
        found = sorted(self.active_runs(kind, value))
        is_alone = found and not any(self._last_heard(other) > self.row(found[-1]).time for other in found[:-1])
        return found[-1] if is_alone else None

    def latest_of(self, run: int) -> Request:
        return next(requests.newest_first(self._ledger, run))

    def _last_heard(self, run: int) -> float:
        ending = self.ending(self.latest_of(run).id)
        return ending.time if ending else self._arrival.time

    def row(self, request: int) -> Request:
        return requests.get(self._ledger, request)

    def run_of(self, request: int) -> int:
        return self.row(request).run

    def ending(self, request: int) -> Ending | None:
        return facts.ending_before(self._ledger, request, self._seq)
