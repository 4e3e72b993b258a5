"""Writes a model's keys into the config file, and leaves the rest of it as it was typed."""

import contextlib
import os
import shutil
from pathlib import Path

import tomlkit

from served import paths
from served.config.load import load_config
from served.errors import ServedError
from served.records import Json


def apply_keys(file: Path, model: str, keys: Json) -> None:
    """A key whose value is None is removed."""
    file = file.resolve()
    if model not in (before := load_config(file).models):
        raise ServedError(f"{file} no longer has the model {model}.")
    document = tomlkit.parse(file.read_text(encoding="utf-8-sig"))
    table = document["models"][model]
    for key, value in keys.items():
        if value is None:
            table.pop(key, None)
        elif value != () or key in table or "extends" in table:
            table[key] = list(value) if isinstance(value, tuple) else value
    try:
        with paths.replacing(file) as partial:
            partial.write_text(tomlkit.dumps(document), encoding="utf-8")
            after = load_config(partial).models
            if heirs := [name for name in after if name != model and after[name] != before[name]]:
                raise ServedError(f"{heirs[0]} extends {model} and would change too, so the config was left as it is.")
            written = after[model]
            if inherited := [key for key, value in keys.items() if getattr(written, key) != value]:
                raise ServedError(f"{model} inherits `{inherited[0]}`, so the config was left as it is.")
            shutil.copymode(file, partial)
            with contextlib.suppress(PermissionError):
                os.chown(partial, file.stat().st_uid, file.stat().st_gid)
    except OSError as error:
        raise ServedError(f"cannot write {file}: {error.strerror}. Copy the lines above into it.") from None
