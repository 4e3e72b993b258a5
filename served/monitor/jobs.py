"""The scheduled jobs."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from served.errors import ServedError

log = logging.getLogger(__name__)
Job = Callable[[], Awaitable[None]]


class Jobs:
    def __init__(self) -> None:
        logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it warns whenever a job outlasts its interval
        self._scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
        self._errors: dict[Job, str] = {}

    def schedule(self, every_seconds: dict[Job, float]) -> None:
        """Each runs at once as well, which makes up for the time that the daemon was down."""
        for job, seconds in every_seconds.items():
            timing = {"seconds": seconds, "next_run_time": datetime.now(UTC)}
            self._scheduler.add_job(self._run, "interval", [job], id=job.__name__, replace_existing=True, **timing)
        if not self._scheduler.running:
            self._scheduler.start()

    def stop(self) -> None:
        if self._scheduler.running:
            self._scheduler.shutdown(wait=False)

    async def _run(self, job: Job) -> None:
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await job()
            self._errors.pop(job, None)
        except ServedError as error:
            if self._errors.get(job) != str(error):
                log.error("A scheduled job failed, and will be tried again: %s", error)
            self._errors[job] = str(error)
