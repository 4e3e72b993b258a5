"""Turns one TOML table into one record, or says which key is wrong and what to write."""

import difflib
import json
import typing
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import msgspec

from served.errors import ServedError
from served.records import Json

T = TypeVar("T", bound=msgspec.Struct)


def nearest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = difflib.get_close_matches(word.lower().replace("-", "_"), choices, n=1, cutoff=0.6)
    return f'Did you mean "{close[0]}"?' if close else f"Use one of: {', '.join(choices)}."


def as_table(value: Any, where: str) -> Json:
    if not isinstance(value, dict):
        raise ServedError(f"{where} must be a table. Start it with the line [{where}].")
    return dict(value)


def shown(value: Any) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)[:80]


def _wanted(annotation: Any) -> str:
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal:
        return "one of " + ", ".join(map(shown, arguments))
    return next((a.description for a in arguments if isinstance(a, msgspec.Meta) and a.description), None) or _wanted(
        arguments[0]
    )


def convert(kind: type[T], table: Json, prefix: str, **ready: Any) -> T:
    """`ready` holds the fields that the caller has made itself."""
    fields = {field.name: field.type for field in msgspec.structs.fields(kind)}
    values = {}
    for key, value in table.items():
        if key not in fields or key in ready:
            known = (name for name in fields if name not in ("name", "directory"))
            raise ServedError(f"unknown key {prefix}{key}. {nearest(key, known)}")
        try:
            values[key] = msgspec.convert(value, fields[key])
        except msgspec.ValidationError:
            quoted = "" if key == "api_keys" else f" = {shown(value)}"
            raise ServedError(f"{prefix}{key}{quoted} is not valid. Write {_wanted(fields[key])}.") from None
    return kind(**values, **ready)
