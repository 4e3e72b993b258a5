"""The form by which the pages choose runs."""

import re
import time
from urllib.parse import quote

from starlette.datastructures import QueryParams

from served.errors import ServedError
from served.ledger import requests
from served.ledger.selection import Selection
from served.ledger.store import Ledger

_PICKED = ("model", "client", "batch", "profile", "task")
_MOST_CHOICES = 300


def choices(ledger: Ledger) -> dict[str, list[str]]:
    return {key: values for key in _PICKED if (values := requests.values_of(ledger, key, _MOST_CHOICES))}


def typed(text: str) -> str:
    """Tags may be typed with spaces between them, as the tables print them. A bare word is a run's name."""
    text = re.sub(r"[\s,]+(?=[\w.-]+=)", ",", text.strip())
    return f"run={quote(text, safe='')}" if text and "=" not in text else text


def written(query: QueryParams) -> str:
    """What the form holds, as a selection that a command takes too."""
    picked = [f"{key}={quote(value, safe=':')}" for key in (*_PICKED, "since", "until") if (value := query.get(key))]
    return ",".join(filter(None, (*picked, typed(query.get("select", "")))))


def selected(text: str) -> Selection:
    return Selection.parse(text, time.time())


def number_in(query: QueryParams, key: str) -> int | None:
    if not (text := query.get(key)):
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,11}", text):
        raise ServedError(f"{key} must be a whole number above 0.")
    return int(text)
