"""Turns a model's config into a running engine whose condition is known."""

import asyncio
import dataclasses
import logging
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from served import sampler, variables
from served.build.engines import architectures_of, build_engine, find_engine
from served.config.schema import Config, EngineConfig, ModelConfig
from served.config.sharing import own_options
from served.engine import checks, template
from served.engine.abilities import Abilities, abilities_of
from served.engine.arguments import (
    batch_tokens,
    dropped_switches,
    environment,
    files_named,
    flag_values,
    model_arguments,
)
from served.engine.process import EngineCallError, Process
from served.engine.slots import count_slots, remember_slots
from served.errors import ServedError
from served.gpu import Gpu, choose_gpus
from served.records import Condition, Json
from served.weights.files import FileCache, FileStamp, file_stamp
from served.weights.find import Weights, find_weights
from served.weights.header import MTP

log = logging.getLogger(__name__)
SYSTEM_ENGINE_CONFIG = Path("/etc/llama.cpp/config.ini")  # the engine reads this and cannot be told not to
_LIMIT_FLAGS = ("-n", "--predict", "--n-predict")


class _NotDraftingError(ServedError):
    pass


class _OutOfMemoryError(ServedError):
    pass


class _KilledError(_OutOfMemoryError):
    """Which is how the kernel says that memory ran out."""


@dataclass(frozen=True)
class Plan:
    """What can be settled before a process starts: the slow work of downloading, compiling and hashing."""

    model: ModelConfig
    binary: str
    abilities: Abilities
    gpus: list[Gpu]
    weights: Weights
    slots: int
    stamps: dict[str, FileStamp]
    condition: Condition


@dataclass(eq=False)
class Engine:
    plan: Plan
    process: Process
    condition: Condition
    log_is_readable: bool
    props: Json
    checkpointed: bool  # its state cannot be wound back, so it resumes only where it made a checkpoint
    takes_chat_form: bool
    snapshot_key: str
    defaults: Json = dataclasses.field(default_factory=dict)  # for each request of a name that shares it
    start_seconds: float = 0  # without the downloading, compiling and hashing that only its first load needs
    launch: int | None = None  # its record in the ledger
    samplers_used: dict[str, Json] = dataclasses.field(default_factory=dict)  # by the overrides that led to each
    shapes_shown: set[Any] = dataclasses.field(default_factory=set)  # those that its template was seen to render whole

    def under_name(self, model: ModelConfig) -> "Engine":
        """The same process, with the condition of one of the names that it was launched for."""
        defaults = own_options(model, self.plan.model)
        own = {  # as the engine would report them
            key: sampler.tidy(defaults[key] if spec.whole else float(defaults[key]))
            for key, spec in sampler.KEYS.items()
            if key in defaults
        }
        condition = replace(
            self.condition,
            engine_args=model.engine_args,
            sampler=(self.condition.sampler or {}) | own,
            sampler_sources=(self.condition.sampler_sources or {}) | dict.fromkeys(own, "config"),
            max_output_tokens=model.max_output_tokens,
            pin=model.pin or None,
        )
        return dataclasses.replace(self, condition=condition, defaults=defaults, launch=None)

    @property
    def output_limit(self) -> int | None:
        """For a request that has none."""
        given = flag_values(self.condition.engine_args, _LIMIT_FLAGS)
        return next((int(value) for value in given if value.isdigit()), None)

    def files_changed(self) -> bool:
        """A deleted file stays mapped as it was. A rewritten one may not."""
        return any(os.path.isfile(path) and file_stamp(path) != seen for path, seen in self.plan.stamps.items())


def check_kv_type(model: ModelConfig, gpus: list[Gpu]) -> None:
    if gpus and model.kv_type == "iq4_nl":
        raise ServedError('kv_type = "iq4_nl" has no CUDA kernel, so attention would run on the CPU. Use "q4_0".')


def _blames_mtp(plan: Plan, said: str) -> bool:
    """By the engine's own words, and not by a file's name that it quotes."""
    for _, path in plan.weights.files:
        said = said.replace(path, "")
    return plan.weights.speculation == MTP and bool(re.search(r"(?i)mtp", re.sub(r"\S*/\S*", "", said)))


class Launcher:
    def __init__(self, file_cache: FileCache, runtime_dir: Path, snapshot_dir: Path) -> None:
        self.file_cache, self._runtime_dir, self._snapshot_dir = file_cache, runtime_dir, snapshot_dir
        for directory in (runtime_dir, snapshot_dir):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for stale in runtime_dir.glob("*.sock"):
            stale.unlink()
        self._sockets_fd = os.open(runtime_dir, os.O_RDONLY)

    def plan(self, model: ModelConfig, config: Config) -> Plan:
        gpus = choose_gpus(model)
        weights = find_weights(model, self.file_cache, on_gpu=bool(gpus))
        check_kv_type(model, gpus)
        if dropped := dropped_switches(model):
            log.warning("%s: the engine does not get %s. Set it in the model's `env`.", model.name, ", ".join(dropped))
        binary = config.engine.binary or str(
            find_engine(gpus)
            or build_engine(architectures_of(gpus), gpus[0].driver if gpus else None, self.file_cache.stopping)
        )
        stamps = {path: file_stamp(path) for path in (*(path for _, path in weights.files), *files_named(model))}
        abilities = Abilities()
        if config.engine.binary:
            abilities = abilities_of(binary, environment(gpus, str(self._runtime_dir), model.env))
        slots = count_slots(model, weights, gpus, config, self.file_cache)
        return Plan(model, binary, abilities, gpus, weights, slots, stamps, weights.hashed(self.file_cache))

    async def launch(self, model: ModelConfig, config: Config) -> Engine:
        plan = await asyncio.to_thread(self.plan, model, config)
        planned, was_killed = plan, False
        await asyncio.to_thread(self._snapshot_dir.mkdir, 0o700, parents=True, exist_ok=True)
        while True:
            try:
                started, engine = time.monotonic(), await self._start_drafting(plan, config.engine)
                break
            except _OutOfMemoryError as error:
                if isinstance(error, _KilledError) and not was_killed:  # anyone may have sent the signal
                    was_killed = True
                    log.warning("%s: the engine was killed while it loaded, so it is tried once more.", model.name)
                elif model.slots == "auto" and plan.slots > 1:
                    log.warning("%s: %d slots do not fit, so it is tried with fewer.", model.name, plan.slots)
                    plan, was_killed = dataclasses.replace(plan, slots=plan.slots - 1), False
                elif model.mtp == "auto" and plan.weights.speculation == MTP:
                    plan = await self._without_drafting(plan, "there is no memory for it.")
                else:
                    raise
        if plan.slots != planned.slots:
            remember_slots(model, planned.weights, plan.gpus, self.file_cache, plan.slots)
        engine.start_seconds = time.monotonic() - started
        return engine

    async def _start_drafting(self, plan: Plan, config: EngineConfig) -> Engine:
        model = plan.model
        try:
            return await self._start(plan, config)
        except _NotDraftingError as error:
            if model.mtp != "auto":
                raise ServedError(f'mtp = "on", but {error} Use other weights, or set mtp = "off".') from None
            plan = await self._without_drafting(plan, str(error))
        return await self._start(plan, config)

    async def _without_drafting(self, plan: Plan, why: str) -> Plan:
        log.warning("%s: loading without MTP, because %s", plan.model.name, why)
        weights = plan.weights.without_drafting(why)
        condition = await asyncio.to_thread(weights.hashed, self.file_cache)
        return dataclasses.replace(plan, weights=weights, condition=condition)

    async def _start(self, plan: Plan, config: EngineConfig) -> Engine:
        if plan.weights.speculation == MTP and not plan.abilities.has(MTP):
            raise _NotDraftingError("engine.binary has no MTP.")
        command = [plan.binary, *model_arguments(plan.model, plan.weights, plan.gpus, plan.abilities, plan.slots)]
        command += ["--slot-save-path", str(self._snapshot_dir)] if plan.abilities.has("--slot-save-path") else []
        its_environment = environment(plan.gpus, str(self._runtime_dir), plan.model.env)
        process = await Process.start(command, its_environment, plan.model.directory, self._sockets_fd)
        try:
            try:
                async with asyncio.timeout(config.load_timeout_seconds):
                    await process.until_healthy()
                    return await self._examine(plan, process)
            except TimeoutError:
                seconds = config.load_timeout_seconds
                raise ServedError(f"the engine was not ready in {seconds:g} s. Raise load_timeout_seconds.") from None
            except EngineCallError as error:
                reason = await process.how_it_ended() or f"the engine failed its first request: {error}"
                said = "" if reason == process.log.no_driver else process.log.last_words()
                kind = _NotDraftingError if _blames_mtp(plan, said) else ServedError
                if process.log.out_of_memory or "SIGKILL" in reason:
                    kind = _OutOfMemoryError if process.log.out_of_memory else _KilledError
                raise kind(f"{reason} {said}".strip()) from None
        except BaseException:
            await process.stop()
            raise

    async def _examine(self, plan: Plan, process: Process) -> Engine:
        model, weights = plan.model, plan.weights
        props = await process.call("/props")
        checks.check_settings(model, weights, plan.slots, props)
        mtp, drafts, readable = weights.speculation == MTP, False, False
        if not weights.embeds:
            if plan.gpus:
                await checks.run_full_batch(process, min(batch_tokens(model), weights.context - 2))
            drafts, readable = await checks.try_generating(process, plan.slots, drafting=mtp)
            if not readable:
                log.warning("%s: this engine's log has no timings, so some draft counts will be null.", model.name)
        if mtp and not drafts:
            raise _NotDraftingError(f"the engine is not drafting. {process.log.last_words()}".strip())
        if weights.speculation and not (await process.call("/slots"))[0]["speculative"]:
            raise ServedError(f"the engine cannot draft with {model.draft}. {process.log.last_words()}")
        if plan.gpus:
            checks.check_device(model, weights, process.log)
        settings = props["default_generation_settings"]
        defaults = sampler.from_engine(settings["params"])
        build = await asyncio.to_thread(
            checks.build_identity, plan.binary, process.pid, props["build_info"], self.file_cache
        )
        traits = await template.traits_of(
            process, self.file_cache.state_dir, props, (build, model.engine_args, model.env)
        )
        condition = replace(
            template.described(plan.condition, props, traits),
            template_cannot=() if weights.embeds else traits.cannot,
            modalities=tuple(name for name, is_seen in props.get("modalities", {}).items() if is_seen),
            engine_build=build,
            engine_args=model.engine_args,
            engine_config_sha256=self.file_cache.sha256(str(SYSTEM_ENGINE_CONFIG))
            if SYSTEM_ENGINE_CONFIG.exists()
            else None,
            device="cuda" if plan.gpus else "cpu",
            gpus=tuple(gpu.name for gpu in plan.gpus),
            gpu_layers=model.gpu_layers if plan.gpus else None,
            buffers=process.log.buffers or None,
            env=model.env or None,
            driver=plan.gpus[0].driver if plan.gpus else None,
            context=settings["n_ctx"],
            slots=plan.slots,
            kv_type=model.kv_type,
            sampler=defaults,
            sampler_sources=checks.sampler_sources(model, weights, defaults),
            mtp=mtp,
            mtp_note=weights.mtp_note,
            speculation=weights.speculation,
            draft_tokens=model.draft_tokens if weights.speculation else None,
            lookup=model.lookup or None,
            warm_start=model.warm_start and plan.abilities.has("--slot-save-path"),
        )
        checkpointed = checks.resumes_only_from_checkpoints(model, weights, process.log)
        key = variables.snapshot_key(condition)
        engine = Engine(plan, process, condition, readable, props, checkpointed, traits.takes_chat_form, key)
        if engine.files_changed():
            raise ServedError("a file of the model changed while it was loading. Let the copy finish, and try again.")
        return engine
