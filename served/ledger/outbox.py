"""Notifications that wait to be delivered."""

from typing import Literal

from msgspec import Struct

from served.ledger.store import Ledger

Event = Literal["firing", "resolved", "accepted", "withdrawn", "pruned"]


class Notification(Struct, frozen=True):
    id: int
    alarm: int  # 0 where it is about none
    event: Event
    channel: Literal["log", "webhook"]
    note: str | None  # what was decided


def add(ledger: Ledger, alarm: int, event: Event, note: str | None = None) -> None:
    for channel in ("log", "webhook") if alarm else ("log",):
        ledger.insert("outbox", alarm=alarm, state=event, channel=channel, note=note)


def pending(ledger: Ledger) -> list[Notification]:
    return [Notification(*row) for row in ledger.run("SELECT * FROM outbox ORDER BY channel, id LIMIT 1000")]


def remove(ledger: Ledger, number: int) -> None:
    ledger.run("DELETE FROM outbox WHERE id = ?", number)
