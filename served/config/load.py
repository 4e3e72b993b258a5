"""Finds and reads the config file."""

import os
import re
import tomllib
from pathlib import Path

from msgspec.structs import replace

from served import paths
from served.config.models import absolute, read_models
from served.config.schema import RULES, AlarmConfig, ClientConfig, Config, EngineConfig
from served.config.tables import as_table, convert, nearest, shown
from served.errors import ServedError
from served.records import Json

MAX_CONFIG_BYTES = 1 << 20


def find_config(given: Path | None) -> Path | None:
    if named := given or os.environ.get("SERVED_CONFIG"):
        return Path(named)
    return next((path for path in (paths.user_config(), paths.SYSTEM_CONFIG) if os.path.exists(path)), None)


def load_config(path: Path | None) -> Config:
    try:
        return _config(_document(path), path.absolute().parent) if path else _config({}, Path())
    except ServedError as error:
        raise ServedError(f"{path}: {error}") from None


def check_listen(listen: str) -> str:
    match = re.fullmatch(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):([0-9]{1,5})", listen)
    if not match or int(match[2]) > 65535:
        raise ServedError(f'listen = {shown(listen)} is not valid. Write a host and a port, such as "127.0.0.1:8080".')
    return listen


def secret(name: str) -> str | None:
    """A systemd credential of this name, else the environment variable."""
    if directory := os.environ.get("CREDENTIALS_DIRECTORY"):
        # The unit loads a whole directory, whose files systemd gives this prefix.
        for file in filter(Path.is_file, (Path(directory, name), Path(directory, f"secret_{name}"))):
            return file.read_text(encoding="utf-8-sig").strip() or None
    return os.environ.get(name, "").strip() or None


def _document(path: Path) -> Json:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise ServedError("this is over 1 MB, so it is no config file. To serve a model: served serve MODEL.gguf")
        text = data.decode("utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise ServedError(f"cannot read the config: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ServedError("the file is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise ServedError("the file nests too deeply to be a config.") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip() if place else ""
        quoted = f" The line is {line[:120]!r}." if line and "api_keys" not in text else ""
        hint = 'Text needs straight quotes (key = "text"), and each key and table may appear once.'
        raise ServedError(f"not valid TOML: {error}.{quoted} {hint}") from None


def _client(name: str, table: object) -> ClientConfig:
    client = convert(ClientConfig, as_table(table, f"clients.{name}"), f"clients.{name}.", name=name)
    if re.search(r"(?i)authorization|cookie|key|token|secret", client.session_header or ""):
        raise ServedError(
            f"clients.{name}.session_header names a credential, which the ledger would keep. Use another."
        )
    return client


def _config(document: Json, base: Path) -> Config:
    engine = convert(EngineConfig, as_table(document.pop("engine", {}), "engine"), "engine.")
    alarm = convert(AlarmConfig, as_table(document.pop("alarm", {}), "alarm"), "alarm.")
    for key, named in (("off", alarm.off), ("taint", alarm.taint)):
        if (rule := min(set(named) - set(RULES), default=None)) is not None:
            raise ServedError(f"alarm.{key}: there is no rule {shown(rule)}. {nearest(rule, RULES)}")
    if engine.binary:
        engine = replace(engine, binary=absolute(engine.binary, base))
    models = read_models(as_table(document.pop("models", {}), "models.NAME"), base)
    clients = {
        name: _client(name, table) for name, table in as_table(document.pop("clients", {}), "clients.NAME").items()
    }
    config = convert(Config, document, "", engine=engine, alarm=alarm, models=models, clients=clients)
    check_listen(config.listen)
    return replace(
        config,
        state_dir=absolute(config.state_dir, base) if config.state_dir else str(paths.state_dir()),
        api_keys=(*config.api_keys, *(secret("SERVED_API_KEYS") or "").replace(",", " ").split()),
    )
