"""Notifications that wait to be delivered."""

from typing import Literal

from msgspec import Struct

from served.ledger.store import Ledger

Event = Literal["firing", "resolved"]


class Notification(Struct, frozen=True):
    id: int
    alarm: int
    event: Event
    channel: Literal["log", "webhook"]


def add(ledger: Ledger, alarm: int, event: Event) -> None:
    for channel in ("log", "webhook"):
        ledger.insert("outbox", alarm=alarm, state=event, channel=channel)


def pending(ledger: Ledger) -> list[Notification]:
    return [Notification(*row) for row in ledger.run("SELECT * FROM outbox ORDER BY channel, id LIMIT 1000")]


def remove(ledger: Ledger, number: int) -> None:
    ledger.run("DELETE FROM outbox WHERE id = ?", number)
