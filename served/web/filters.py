"""The form by which the pages choose runs, and the order of their tables."""

import contextlib
import re
import time
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import Any
from urllib.parse import quote

from starlette.datastructures import QueryParams

from served.errors import ServedError
from served.ledger import requests
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.records import Json
from served.reports.columns import Column

_PICKED = ("model", "client", "batch", "profile", "task")
_MOST_CHOICES = 300


def with_form(ledger: Ledger, query: QueryParams, gather: Callable[[], Json]) -> Json:
    """What is wrong with a filter is said beside it."""
    choices = {key: values for key in _PICKED if (values := requests.values_of(ledger, key, _MOST_CHOICES + 1))}
    form = {"choices": choices, "most_choices": _MOST_CHOICES, "written": written(query)}
    try:
        return form | gather()
    except ServedError as error:
        return form | {"problem": error}


def item(key: str, value: str) -> str:
    if key == "until" and re.fullmatch(r"\d{4}-\d\d-\d\d", value):  # whoever names a day means all of it
        with contextlib.suppress(ValueError, OverflowError):
            value = str(date.fromisoformat(value) + timedelta(days=1))
    return f"{key}={quote(value, safe=':')}"


def typed(text: str) -> str:
    """Tags may be typed with spaces between them, as the tables print them. A bare word is a run's name."""
    text = re.sub(r"[\s,]+(?=[\w.-]+=)", ",", text.strip())
    return f"run={quote(text, safe='')}" if text and "=" not in text else text


def written(query: QueryParams) -> str:
    """What the form holds, as a selection that a command takes too."""
    picked = [item(key, value) for key in (*_PICKED, "since", "until") if (value := query.get(key, "").strip())]
    return ",".join(filter(None, (*picked, typed(query.get("select", "")))))


def selected(text: str) -> Selection:
    return Selection.parse(text, time.time())


def number_in(query: QueryParams, key: str) -> int | None:
    if not (text := query.get(key)):
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,11}", text):
        raise ServedError(f"{key} must be a whole number above 0.")
    return int(text)


def in_order(query: QueryParams, table: str, columns: Sequence[Column], rows: Sequence[Any]) -> Sequence[Any]:
    """`sort` is the table's name, a colon and a heading, with a minus before that for descending."""
    for column in columns:
        for sign in ("", "-"):
            if query.get("sort") == f"{table}:{sign}{column.heading}":
                return column.sorted(rows, descending=bool(sign))
    return rows
