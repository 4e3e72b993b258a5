"""What `served doctor` looks at."""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from served import state
from served.build.engines import find_engine
from served.cli.options import Place
from served.config.load import find_config
from served.config.schema import Config, ModelConfig
from served.config.sharing import engine_models
from served.engine.abilities import abilities_of
from served.engine.arguments import environment, model_arguments
from served.engine.launcher import SYSTEM_ENGINE_CONFIG, check_kv_type
from served.engine.log import missing_driver
from served.engine.memory import TOOL, Sizer, find_tool
from served.engine.slots import count_slots, needs_by_memory
from served.engine.stub import probe_template, stub_binary
from served.engine.template import OTHER_TEMPLATE
from served.errors import ServedError
from served.gateway.server import bind
from served.gateway.upstream import upstream_key
from served.gpu import choose_gpus, own_memory_bytes
from served.ledger import facts
from served.ledger.store import FILE_NAME, Ledger
from served.warm.snapshots import LEDGER_RESERVE_BYTES
from served.weights.files import FileCache
from served.weights.find import find_weights, local_path
from served.weights.header import MTP


class Result(NamedTuple):
    subject: str
    ok: bool
    detail: str


def _try(subject: str, look: Callable[[], str]) -> Result:
    try:
        return Result(subject, True, look())
    except (ServedError, OSError, subprocess.TimeoutExpired) as error:
        return Result(subject, False, str(error))


def checkup(place: Place) -> Iterator[Result]:
    try:
        config = place.config()
    except ServedError as error:
        yield Result("config", False, str(error))
        return
    yield Result(
        "config", True, str(find_config(place.config_file) or "none, so `served serve` runs the starter model")
    )
    yield _try("state directory", partial(_state, config.state_path))
    yield _try("ledger", partial(_ledger, config.state_path))
    yield _try("address", partial(_address, config))
    yield _try("engine settings", _engine_settings)
    hosted = [model for model in config.models.values() if not model.upstream] if config.models else [ModelConfig("")]
    for model in {(model.device, model.gpus): model for model in hosted}.values():
        yield (device := _try("device", partial(_device, model)))
        if device.ok:
            yield _try("engine", partial(_engine, config, model))
    for model in config.models.values():
        files = FileCache(config.state_path)
        yield (result := _try(f"model {model.name}", partial(_model, config, model, files)))
        if (
            result.ok
            and (path := local_path(model, files))
            and not (model.embeddings or files.header(path).is_embedding)
        ):
            binary = stub_binary(config, model)
            yield _try(f"template {model.name}", partial(_template, binary, model, path))


def _state(state_dir: Path) -> str:
    nearest = next(path for path in (state_dir, *state_dir.parents) if path.exists())
    if not os.access(nearest, os.W_OK):
        raise ServedError(f"{nearest} is not writable. Run as the daemon's user, or set state_dir.")
    if (free := shutil.disk_usage(nearest).free) < LEDGER_RESERVE_BYTES:
        raise ServedError(f"{state_dir} has {free / 1e9:.1f} GB free. Free some space, or run `served prune`.")
    for file in (state_dir / FILE_NAME, state_dir / "admin-token"):
        if file.exists() and file.stat().st_mode & 0o077:
            raise ServedError(f"other users can read {file}. Run: chmod 600 {file}")
    return f"{state_dir}, {free / 1e9:.0f} GB free"


def _ledger(state_dir: Path) -> str:
    if not (state_dir / FILE_NAME).exists():
        return "none yet"
    with Ledger(state_dir) as ledger:
        return f"{facts.head(ledger)[0]:,} records"


def _address(config: Config) -> str:
    if url := state.daemon_url(config.state_path):
        return f"served is running at {url}"
    bind(config).close()
    return f"{config.listen} is free"


def _engine_settings() -> str:
    if SYSTEM_ENGINE_CONFIG.exists():
        raise ServedError(
            f"{SYSTEM_ENGINE_CONFIG} changes every engine. Move its settings to engine_args, and remove it."
        )
    return "nothing outside the config changes the engine"


def _device(model: ModelConfig) -> str:
    if not (gpus := choose_gpus(model)):
        return "the CPU, as the config asks" if model.device == "cpu" else "the CPU, since this box has no NVIDIA GPU"
    if not Path("/dev/nvidia-uvm").exists() and not Path("/dev/dxg").exists():
        raise ServedError("/dev/nvidia-uvm is missing, and CUDA needs it. Run: nvidia-modprobe -u -c 0")
    return f"{', '.join(gpu.name for gpu in gpus)}, driver {gpus[0].driver}"


def _engine(config: Config, model: ModelConfig) -> str:
    gpus = choose_gpus(model)
    if not (binary := config.engine.binary or find_engine(gpus)):
        raise ServedError(f"none is built for {'CUDA' if gpus else 'the CPU'}. Run `served engine build`.")
    variables = environment(gpus, "/", model.env)
    if not abilities_of(str(binary), variables).has("--list-devices") or not gpus:
        return str(binary)
    listed = subprocess.run(
        [binary, "--list-devices"], env=variables, capture_output=True, errors="replace", timeout=60, check=False
    )
    if "CUDA0" not in listed.stdout:
        said = " ".join(listed.stderr.split())[-300:]
        raise ServedError(missing_driver(listed.stderr) or f"{binary} sees no CUDA device. {said}")
    return str(binary)


def _model(config: Config, model: ModelConfig, files: FileCache) -> str:
    if not local_path(model, files):
        upstream_key(model)
        return f"served by {model.upstream}" if model.upstream else f"{model.hf}, which is fetched when first needed"
    gpus = choose_gpus(model)
    weights = find_weights(model, files, on_gpu=bool(gpus))
    present = {name: other for name, other in config.models.items() if local_path(other, files)}
    size, trained = sum(os.path.getsize(path) for _, path in weights.files), weights.header.training_context
    if trained and weights.context > trained and not model.engine_args:
        raise ServedError(f"context = {weights.context} is over the training length. Set context = {trained} or less.")
    check_kv_type(model, gpus)
    config = replace(config, models=present)
    slots = count_slots(engine_models(config)[model.name], weights, gpus, config, files)
    if config.engine.binary:
        abilities = abilities_of(config.engine.binary, environment(gpus, "/", model.env))
        if weights.speculation == MTP and model.mtp == "auto" and not abilities.has(MTP):
            weights = weights.without_drafting("engine.binary has no MTP")
        model_arguments(model, weights, gpus, abilities, slots)
        for flag in re.findall(r"(?m)^--[a-z][\w-]*", "\n".join(model.engine_args)):
            abilities.require(flag.replace("_", "-"), "engine_args")
    found = f"{size / 1e9:.2f} GB, context {weights.context:,}, slots {slots}, {weights.mtp_note or 'has MTP heads'}"
    if not gpus:
        return found
    if not (tool := find_tool(config.engine.binary, gpus)):
        return f"{found}; whether it fits is not known, with no {TOOL} beside the engine"
    for gpu, size in needs_by_memory(Sizer(tool, model, weights, gpus, files), slots).items():
        if gpu and (memory := own_memory_bytes(gpu)):
            use = f"{size / 1e9:.1f} of GPU {gpu.index}'s {memory / 1e9:.1f} GB"
            if size > memory:
                raise ServedError(
                    f'it needs {use}. Lower context or slots, set kv_type = "q8_0", or use smaller weights, more gpus '
                    "or gpu_layers."
                )
            found += f", {use}"
    return found


def _template(binary: str | Path | None, model: ModelConfig, path: str) -> str:
    if not binary:
        raise ServedError("it cannot be tried without the engine. Run `served engine build`.")
    traits = asyncio.run(probe_template(str(binary), path, model))
    if traits.cannot:
        raise ServedError(f"it cannot show {', '.join(traits.cannot)}. {OTHER_TEMPLATE}")
    return f"shows every conversation tried, with {', '.join(traits.repairs)}"
