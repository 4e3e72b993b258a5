"""Delivers the outbox to the log and the webhook. An entry leaves it only once it has been delivered."""

import asyncio
import logging
import time
from pathlib import Path

import aiohttp

from served.ledger import outbox
from served.ledger.outbox import Notification
from served.ledger.store import Ledger
from served.records import Json
from served.reports.alarms import AlarmView, alarm_numbered

log = logging.getLogger(__name__)
_NEVER = "0001-01-01T00:00:00Z"


def payload(alarm: AlarmView, state: str, base_url: str) -> Json:
    """Version 4 of Alertmanager's webhook, so that whatever receives that can receive this."""
    labels = {"alertname": "ServedAlarm"} | {
        key: value for key in ("rule", "client", "model", "profile") if (value := getattr(alarm, key))
    }
    annotations = {"summary": alarm.explanation.partition("\n")[0], "description": alarm.explanation}
    alert = {
        "status": state,
        "labels": labels,
        "annotations": annotations,
        "startsAt": alarm.time,
        "endsAt": alarm.ended if state == "resolved" else _NEVER,
        "generatorURL": f"{base_url}/alarms/{alarm.id}",
        "fingerprint": alarm.cause,
    }
    return {
        "version": "4",
        "groupKey": alarm.cause,
        "truncatedAlerts": 0,
        "status": state,
        "receiver": "served",
        "groupLabels": {"alertname": labels["alertname"], "rule": alarm.rule},
        "commonLabels": labels,
        "commonAnnotations": annotations,
        "externalURL": base_url,
        "alerts": [alert],
    }


class Notifier:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._delivered: set[int] = set()  # and not yet struck off, because the ledger could not be written
        self._failures, self._retry_at = 0, 0.0
        self.undelivered = 0

    async def deliver(self, webhook: str | None, base_url: str) -> None:
        pending = await asyncio.to_thread(self._pending)
        self.undelivered = 0
        for notification, alarm in pending:
            number, channel, state = notification.id, notification.channel, notification.event
            if number in self._delivered:
                pass
            elif channel == "log" and state == "firing":
                log.warning("Alarm %d (%s): %s", alarm.id, alarm.rule, alarm.explanation)
            elif channel == "log":
                log.info("Alarm %d (%s) is %s.", alarm.id, alarm.rule, alarm.state)
            elif webhook and (self.undelivered or not await self._post(webhook, payload(alarm, state, base_url))):
                self.undelivered += 1  # and so are the later ones, to keep their order
                continue
            self._delivered.add(number)
            await asyncio.to_thread(self._strike, number)
            self._delivered.remove(number)

    async def _post(self, webhook: str, body: Json) -> bool:
        if time.monotonic() < self._retry_at:
            return False
        try:
            async with aiohttp.request(
                "POST", webhook, json=body, allow_redirects=False, timeout=aiohttp.ClientTimeout(10)
            ) as answer:
                problem = None if 200 <= answer.status < 300 else f"status {answer.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            problem = type(error).__name__  # its text can hold the URL, which is often a secret
        self._failures = self._failures + 1 if problem else 0
        if problem:
            wait = min(300, 2 ** min(self._failures - 1, 9))
            self._retry_at = time.monotonic() + wait
            log.warning("The webhook did not take a notification (%s). Trying again in %d s.", problem, wait)
        return problem is None

    def _pending(self) -> list[tuple[Notification, AlarmView]]:
        with Ledger(self._state_dir) as ledger:
            return [(each, alarm_numbered(ledger, each.alarm)) for each in outbox.pending(ledger)]

    def _strike(self, number: int) -> None:
        with Ledger(self._state_dir, busy_seconds=5) as ledger:
            outbox.remove(ledger, number)
