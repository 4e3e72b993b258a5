"""Wires the parts together, runs the scheduled jobs, reloads and shuts down."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from served import state
from served.analysis.process import AnalysisProcess
from served.config.schema import Config
from served.config.sharing import engine_models
from served.engine.launcher import Launcher
from served.errors import LedgerError, ServedError
from served.gateway.capture import Capture
from served.gateway.discovery import discovery_routes
from served.gateway.external_launches import ExternalLaunches
from served.gateway.inference import Gateway
from served.gateway.local import Local
from served.gateway.routes import client_routes
from served.gateway.routing import Router
from served.gateway.server import Server, bind, check_exposure, url_of
from served.gateway.upstream import Upstream, upstream_key
from served.gateway.vocabulary import Vocabulary
from served.ledger import runs
from served.ledger.recorder import Recorder
from served.monitor import systemd
from served.monitor.jobs import Jobs
from served.monitor.notifier import Notifier
from served.monitor.status import Status, describe_model, model_statuses
from served.pool.pool import Pool
from served.records import Source
from served.reports.models import ModelView, name_runs
from served.warm.keeper import Keeper
from served.warm.prefix_cache import PrefixCache
from served.warm.ram import RamSnapshots, ram_budget_bytes
from served.warm.snapshots import Snapshots
from served.web.admin import Admin
from served.web.app import application
from served.weights.files import FileCache
from served.weights.find import find_weights

log = logging.getLogger(__name__)
HUNG_ENGINE_SECONDS = 300
Companion = Callable[["Daemon"], Awaitable[None]]


def checked(config: Config, file_cache: FileCache) -> Config:
    """Refuses what could never be served. Reads headers, and hashes nothing."""
    if not config.models:
        raise ServedError('the config has no models. Add [models.NAME] with path = "model.gguf".')
    for model in config.models.values():
        upstream_key(model)
        try:
            if model.path:
                find_weights(model, file_cache, on_gpu=False)
            if model.tokenizer:
                file_cache.header(model.tokenizer)
        except ServedError as error:
            raise ServedError(f"{model.name}: {error}") from None
    return config


def run(read_config: Callable[[], Config], companion: Companion, source: Source = "live") -> None:
    """Returns when a signal, or `companion`, stops the daemon. The companion starts once it is listening."""
    import uvloop

    os.umask(0o077)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    config = read_config()
    file_cache = FileCache(config.state_path)
    config = checked(config, file_cache)

    async def main() -> None:
        await Daemon(config, read_config, file_cache, listener, source).serve(companion)

    with bind(config) as listener, state.sole_daemon(config.state_path):
        uvloop.run(main())


class Daemon:
    def __init__(
        self,
        config: Config,
        read_config: Callable[[], Config],
        file_cache: FileCache,
        listener: socket.socket,
        source: Source,
    ) -> None:
        self.config, self._read_config, self._files, self._listener = config, read_config, file_cache, listener
        self.state_dir, self.url = config.state_path, url_of(listener)
        self.token = state.admin_token(self.state_dir)
        self._recorder, self._analysis = Recorder(self.state_dir), AnalysisProcess(self.state_dir)
        self._recorder.on_ending = self._analysis.nudge
        self._recorder.set_rules(config.alarm.rule_settings)
        self._notifier = Notifier(self.state_dir)
        self._disk = Snapshots(self.state_dir, int(config.snapshot_gb * 1e9))
        self._ram = RamSnapshots(ram_budget_bytes(config.snapshot_ram_gb))
        self._prefix_cache = PrefixCache(Keeper(self._disk, self._ram))
        runtime_dir = Path(os.environ.get("RUNTIME_DIRECTORY") or self.state_dir / "run")
        self._launcher = Launcher(file_cache, runtime_dir, self._disk.directory)
        self._pool = Pool(config, self._launcher, self._recorder.launched, self._prefix_cache.before_unload)
        self._upstream, local = Upstream(self._recorder, file_cache), Local(self._pool, self._prefix_cache)
        answer = local.answer if source == "live" else Capture(ExternalLaunches(self._recorder, file_cache)).answer
        router = Router(self._pool)
        self._gateway = Gateway(
            lambda: self.config, self._recorder, router, answer, self._upstream.answer, source, self._run_of
        )
        self._admin = Admin(
            self.state_dir,
            self.token,
            self._analysis.catch_up,
            self.check,
            self._problems,
            self._models,
            self._pool.load,
            self._pool.unload,
        )
        routes = client_routes(self._gateway, Vocabulary(self._pool, file_cache)) + discovery_routes(
            self._gateway, self._pool, self._upstream, file_cache
        )
        self._server = Server(application(self._gateway, routes, self._admin, self._status))
        self._jobs = Jobs()
        self._stop, self._tasks = asyncio.Event(), set[asyncio.Future[None]]()
        self._reloading = asyncio.Lock()
        self._checked_at, self._logged_head = 0.0, ""
        self._config_problem: str | None = None

    async def serve(self, companion: Companion) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stop)
        loop.add_signal_handler(signal.SIGHUP, lambda: self._background(self._reload()))
        serving = asyncio.create_task(self._server.serve([self._listener]))
        accompanying = asyncio.ensure_future(companion(self))
        accompanying.add_done_callback(lambda done: self.stop() if not done.cancelled() and done.exception() else None)
        try:
            state.announce(self.state_dir, self.url)
            self._schedule()
            self._background(self._heartbeat())
            self._background(self._get_ready())
            systemd.notify(READY=1)
            await self._stop.wait()
        finally:
            accompanying.cancel()
            await self._shut_down(serving)
        with contextlib.suppress(asyncio.CancelledError):
            await accompanying

    def stop(self) -> None:
        """The second call does not wait for streams."""
        if self._stop.is_set():
            self._gateway.interrupt()
        self._stop.set()

    async def _shut_down(self, serving: asyncio.Task[None]) -> None:
        systemd.notify(STOPPING=1)
        self._server.should_exit = True
        if self._gateway.working:
            log.info(
                "Stopping when the open requests (%d) have ended, or in %g s.",
                len(self._gateway.working),
                self.config.drain_seconds,
            )
        await asyncio.wait(
            [serving],
            timeout=self.config.drain_seconds if self._gateway.working or self._gateway.intake.held_bytes else 1,
        )
        self._gateway.interrupt()
        await asyncio.wait([serving], timeout=2)
        self._server.drop_connections()
        await asyncio.wait([serving], timeout=2)
        self._files.stopping.set()
        await self._pool.close()
        await self._prefix_cache.close()
        self._jobs.stop()
        for task in (serving, *self._tasks):
            task.cancel()
        await self._analysis.close()
        await self._upstream.close()
        await self._recorder.close()

    def _background(self, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _get_ready(self) -> None:
        """Downloads, compiles and hashes ahead of the first request. A lone model is loaded too."""
        hosted = {model.name: model for model in engine_models(self.config).values() if model.path or model.hf}
        for model in hosted.values():
            try:
                if len(self.config.models) == 1:
                    with contextlib.suppress(ServedError):  # the pool has logged it
                        await self._pool.load(model.name)
                else:
                    await asyncio.to_thread(self._launcher.plan, model, self.config)
            except ServedError as error:
                log.error("%s: %s", model.name, error)

    def _schedule(self) -> None:
        if not self._stop.is_set():
            every = self.config.alarm.every_seconds
            self._jobs.schedule(
                {self.check: every, self._deliver: 1, self._tend: 60, self._kill_hung: 60, self._recorder.try_again: 2}
            )

    async def check(self) -> None:
        await self._analysis.catch_up(with_alarms=True)
        self._checked_at = time.time()

    async def _deliver(self) -> None:
        await self._notifier.deliver(self.config.alarm.webhook, (self.config.public_url or self.url).rstrip("/"))

    async def _tend(self) -> None:
        self._disk.forget_deleted()
        self._disk.trim()
        self._ram.trim()
        if (head := await self._recorder.head()) != self._logged_head:
            log.info("Ledger head: %s", head)
            self._logged_head = head

    async def _kill_hung(self) -> None:
        await self._pool.kill_hung(HUNG_ENGINE_SECONDS)

    async def _heartbeat(self) -> None:
        """Not a scheduled job: those follow the wall clock, and would stall when it steps back."""
        offset = time.time() - time.monotonic()
        while True:
            states = (
                f"{s.model.name} {s.state}" for s in model_statuses(self.config, self._pool) if s.state != "unloaded"
            )
            line = self._recorder.problem or f"{self.url}: {', '.join(states) or 'no model loaded'}"
            systemd.notify(WATCHDOG=1, STATUS=f"{line}; open requests: {len(self._gateway.working)}")
            await asyncio.sleep(systemd.heartbeat_seconds())
            before, offset = offset, time.time() - time.monotonic()
            if offset < before - 1:
                log.warning("The clock stepped back by %.0f s.", before - offset)
                self._schedule()

    async def _reload(self) -> None:
        async with self._reloading:
            systemd.notify(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)
            try:
                config = await asyncio.to_thread(lambda: checked(self._read_config(), self._files))
                check_exposure(config)
                for key in ("listen", "state_dir"):
                    if getattr(config, key) != getattr(self.config, key):
                        raise ServedError(f"{key} changes only with a restart.")
            except Exception as error:
                self._config_problem = str(error)
                log.error("The config was not reloaded, and the old one still runs: %s", error)
            else:
                self.config, self._config_problem = config, None
                self._disk.limit_bytes = int(config.snapshot_gb * 1e9)
                self._ram.limit_bytes = ram_budget_bytes(config.snapshot_ram_gb)
                self._recorder.set_rules(config.alarm.rule_settings)
                self._pool.reconfigure(config)
                self._schedule()
                self._background(self._get_ready())
                log.info("Reloaded the config.")
            systemd.notify(READY=1)

    def _problems(self) -> list[str]:
        webhook = self._notifier.undelivered and self._notifier.problem
        problems = (
            self._recorder.problem and f"Requests are refused, since they cannot be recorded: {self._recorder.problem}",
            webhook and f"The webhook is failing ({webhook}). Notifications waiting: {self._notifier.undelivered}.",
            self._config_problem and f"The last reload was refused, so the old config runs: {self._config_problem}",
        )
        return [problem for problem in problems if problem]

    async def _models(self) -> list[ModelView]:
        statuses = model_statuses(self.config, self._pool)
        models = await asyncio.to_thread(lambda: [describe_model(status, self._files) for status in statuses])
        if any(model.requests for model in models):
            with contextlib.suppress(LedgerError):  # then they go by their numbers
                await self._admin.read(lambda ledger: name_runs(ledger, models))
        return models

    async def _run_of(self, request: int) -> str | None:
        with contextlib.suppress(LedgerError, TimeoutError):
            return await asyncio.wait_for(self._admin.read(lambda ledger: runs.name_if_listed(ledger, request)), 1.5)
        return None

    async def _status(self) -> Status:
        await self._analysis.wait_briefly()
        self._disk.forget_deleted()
        behind = self._analysis.behind_since
        gauges = {
            "served_recording": ("1 while requests can be recorded.", not self._recorder.problem),
            "served_recorder_lag_seconds": (
                "Age of the oldest record not yet analysed.",
                time.monotonic() - behind if behind else 0,
            ),
            "served_alarm_last_success_timestamp_seconds": ("When the alarm job last finished.", self._checked_at),
            "served_alarm_interval_seconds": ("How often the alarm job is due.", self.config.alarm.every_seconds),
            "served_notifications_pending": (
                "Notifications that the webhook has not taken.",
                self._notifier.undelivered,
            ),
            "served_config_reload_success": ("0 if the last reload was refused.", self._config_problem is None),
            "served_snapshot_bytes": ("Disk used by snapshots.", sum(s.size_bytes for s in self._disk.all())),
            "served_snapshot_ram_bytes": ("RAM used by snapshots.", sum(s.size_bytes for s in self._ram.all())),
            "served_snapshot_written_bytes_total": ("Snapshots written to disk.", self._disk.transfers.written_bytes),
            "served_snapshot_ram_written_bytes_total": ("Snapshots written to RAM.", self._ram.transfers.written_bytes),
        }
        return Status(model_statuses(self.config, self._pool), gauges)
