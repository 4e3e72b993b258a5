"""Delivers the outbox to the log and the webhook. An entry leaves it only once it has been delivered."""

import asyncio
import logging
import time
from pathlib import Path

import aiohttp

from served.ledger import outbox
from served.ledger.outbox import Notification
from served.ledger.store import Ledger
from served.records import Json, iso_time
from served.reports.alarms import AlarmView, alarm_numbered

log = logging.getLogger(__name__)
_NEVER = "0001-01-01T00:00:00Z"


def payload(notification: Notification, alarm: AlarmView, base_url: str) -> Json:
    """Version 4 of Alertmanager's webhook, so that whatever receives that can receive this."""
    labels = {"alertname": "ServedAlarm"} | {
        key: value for key in ("rule", "client", "model", "profile") if (value := getattr(alarm, key))
    }
    annotations = {"summary": alarm.explanation.partition("\n")[0], "description": alarm.explanation}
    if notification.note:
        annotations |= {"decision": notification.event, "summary": f"{notification.note} {annotations['summary']}"}
    fires = notification.event == "firing" or (notification.event == "withdrawn" and alarm.state == "firing")
    state = "firing" if fires else "resolved"
    alert = {
        "status": state,
        "labels": labels,
        "annotations": annotations,
        "startsAt": alarm.time,
        "endsAt": _NEVER if fires else alarm.ended or iso_time(time.time()),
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


def _log(notification: Notification, alarm: AlarmView | None) -> None:
    if not alarm or notification.note:
        log.info("%s", notification.note)
    elif notification.event == "firing":
        log.warning("Alarm %d (%s): %s", alarm.id, alarm.rule, alarm.explanation)
    else:
        log.info("Alarm %d (%s) is resolved.", alarm.id, alarm.rule)


class Notifier:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._delivered: set[int] = set()  # and not yet struck off, because the ledger could not be written
        self._failures, self._retry_at = 0, 0.0
        self.undelivered = 0
        self.problem: str | None = None  # of the last try

    async def deliver(self, webhook: str | None, base_url: str) -> None:
        pending = await asyncio.to_thread(self._pending)
        self.undelivered, is_stuck = sum(each.channel == "webhook" for each, _ in pending) if webhook else 0, False
        for notification, alarm in pending:
            if notification.id in self._delivered:
                pass
            elif notification.channel == "log" or not alarm:
                _log(notification, alarm)
            elif webhook:
                # The later ones wait too, to keep their order.
                if is_stuck := is_stuck or not await self._post(webhook, payload(notification, alarm, base_url)):
                    continue
                self.undelivered -= 1
            self._delivered.add(notification.id)
            await asyncio.to_thread(self._strike, notification.id)
            self._delivered.remove(notification.id)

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
        self.problem, self._failures = problem, self._failures + 1 if problem else 0
        if problem:
            wait = min(300, 2 ** min(self._failures - 1, 9))
            self._retry_at = time.monotonic() + wait
            log.warning("The webhook did not take a notification (%s). Trying again in %d s.", problem, wait)
        return problem is None

    def _pending(self) -> list[tuple[Notification, AlarmView | None]]:
        with Ledger(self._state_dir) as ledger:
            return [
                (each, alarm_numbered(ledger, each.alarm) if each.alarm else None) for each in outbox.pending(ledger)
            ]

    def _strike(self, number: int) -> None:
        with Ledger(self._state_dir, busy_seconds=5) as ledger, ledger.transaction():
            outbox.remove(ledger, number)
