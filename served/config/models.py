"""Reads the [models.NAME] tables."""

import math
import os
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from served import sampler
from served.config.schema import ModelConfig
from served.config.tables import as_table, convert, nearest, shown
from served.errors import ServedError
from served.records import Json

SOURCES = ("path", "hf", "upstream")
ONLY_FOR_UPSTREAM = {"upstream_key", "upstream_model", "upstream_is_base", "tokenizer"}
FOR_UPSTREAM = {*ONLY_FOR_UPSTREAM, "upstream", "aliases", "context", "max_output_tokens", "pin"}

# Flags that served sets or depends on, each with the key to use in its place.
MANAGED_FLAGS = {
    flag: key
    for key, flags in {
        "path": "-m --model -mu --model-url -hf -hfr --hf-repo -hff --hf-file --models-dir --models-preset",
        "context": "-c --ctx-size --context-shift -fit --fit",
        "slots": "-np --parallel -kvu --kv-unified",
        "device": "-dev --device",
        "gpu_layers": "-ngl --gpu-layers --n-gpu-layers",
        "kv_type": "-ctk --cache-type-k -ctv --cache-type-v",
        "draft_tokens": "--spec-draft-n-max",
        "draft": "-md --model-draft --spec-draft-model -hfd -hfrd --spec-draft-hf --hf-repo-draft",
        "projector": "-mm --mmproj -mmu --mmproj-url",
        "embeddings": "--embedding --embeddings",
        "idle_unload_seconds": "--sleep-idle-seconds",
        "": "--host --port -a --alias --api-key --api-key-file --api-prefix --no-slots --slot-save-path --media-path "
        "-v --verbose --log-verbose --log-prefix "
        "--log-disable --log-jsonl --log-colors -lv --verbosity --log-verbosity --spec-synth-len --spec-synth-rates",
    }.items()
    for flag in flags.split()
}


def absolute(path: str, base: Path) -> str:
    return os.path.abspath(base / os.path.expanduser(path))


def read_models(tables: Json, base: Path) -> dict[str, ModelConfig]:
    models = {name: _model(name, _inherit(name, tables, ()), base) for name in tables}
    owners = {name: name for name in models}
    for model in models.values():
        for alias in model.aliases:
            if owners.setdefault(alias, model.name) != model.name:
                raise ServedError(f'models.{model.name}.aliases: "{alias}" already names {owners[alias]}. Remove one.')
    return models


def _inherit(name: str, tables: Json, seen: tuple[str, ...]) -> Json:
    if not isinstance(tables[name], dict):
        raise ServedError(f"models.{name} is not a model. Give each model a table: [models.NAME], then its keys.")
    table = dict(tables[name])
    if (parent := table.pop("extends", None)) is None:
        return table
    if not isinstance(parent, str) or parent not in tables:
        raise ServedError(f"models.{name}.extends = {shown(parent)} names no model. {nearest(str(parent), tables)}")
    if parent in (*seen, name):
        raise ServedError(f"models.{name}.extends leads back to itself. Remove one `extends`.")
    own_source = SOURCES if table.keys() & SOURCES else ()
    inherited = _inherit(parent, tables, (*seen, name))
    return {key: value for key, value in inherited.items() if key not in ("aliases", *own_source)} | table


def _model(name: str, table: Json, base: Path) -> ModelConfig:
    prefix = f"models.{name}."
    for key, value in table.items():
        if isinstance(value, dict) and value.keys() & {*SOURCES, "extends"}:
            raise ServedError(f'[{prefix}{key}]: a name with a dot needs quotes. Write [models."{name}.{key}"].')
    settings = _sampler(as_table(table.get("sampler", {}), prefix + "sampler"), prefix + "sampler.")
    rest = {key: value for key, value in table.items() if key != "sampler"}
    model = convert(ModelConfig, rest, prefix, name=name, directory=str(base), sampler=settings)
    if len(table.keys() & SOURCES) != 1:
        raise ServedError(f'models.{name} needs exactly one of path, hf and upstream, such as path = "model.gguf".')
    if model.upstream and "@" in model.upstream.split("/")[2]:
        raise ServedError(f"{prefix}upstream holds a password, which the ledger would keep. Use upstream_key.")
    idle = table.keys() - FOR_UPSTREAM if model.upstream else table.keys() & ONLY_FOR_UPSTREAM
    if idle:
        how = "with" if model.upstream else "without"
        raise ServedError(f"{prefix}{min(idle)} has no effect {how} upstream. Remove it.")
    if model.device == "cpu" and (model.gpus or model.gpu_layers):
        raise ServedError(f'{prefix}device = "cpu" contradicts gpus and gpu_layers. Remove one of them.')
    _check_flags(model.engine_args, prefix)
    for variable in model.env:
        if variable.startswith(("LLAMA_ARG_", "LLAMA_LOG_", "XDG_")) or variable in ("HOME", "CUDA_VISIBLE_DEVICES"):
            raise ServedError(f"{prefix}env: served controls {variable}. Use `gpus` or `engine_args` in its place.")
        if re.search(r"(?i)(^|_)(key|token|secret|password)$", variable):
            raise ServedError(f"{prefix}env.{variable} looks like a secret, which the ledger would keep. Remove it.")
    files = {key: table[key] for key in ("path", "draft", "projector", "tokenizer") if key in table}
    return replace(model, **{key: absolute(path, base) for key, path in files.items()})


def _check_flags(arguments: tuple[str, ...], prefix: str) -> None:
    for argument in arguments:
        if argument.startswith("-") and " " in argument:
            raise ServedError(f"{prefix}engine_args: write {shown(argument)} as {shown(argument.split())[1:-1]}.")
        if (key := MANAGED_FLAGS.get(argument.split("=")[0].replace("_", "-"))) is not None:
            fix = f"Use the key `{key}`." if key else "Remove it."
            raise ServedError(f"{prefix}engine_args: served controls {argument}. {fix}")
        if "draft-mtp" in argument:
            raise ServedError(f"{prefix}engine_args: served controls draft-mtp. Use the key `mtp`.")


def _sampler(table: Json, prefix: str) -> dict[str, Any]:
    for key, value in table.items():
        if (spec := sampler.KEYS.get(key)) is None:
            raise ServedError(f"unknown key {prefix}{key}. {nearest(key, sampler.KEYS)}")
        is_number = type(value) is int or (type(value) is float and math.isfinite(value) and not spec.whole)
        if not is_number or not spec.low <= value <= spec.high:
            bounds = [f", at {word} {n}" for word, n in (("least", spec.low), ("most", spec.high)) if math.isfinite(n)]
            wanted = f"a {'whole ' * spec.whole}number{''.join(bounds)}"
            raise ServedError(f"{prefix}{key} = {shown(value)} is not valid. Write {wanted}.")
    return table
