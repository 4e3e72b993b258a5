"""Repairs of a history, for every API. Whatever the engine refuses there ends the run, since it stays."""

import json
from typing import Any

from served.records import Json
from served.wire.api import Repaired
from served.wire.sse import json_object


def demote_late_system(repaired: Repaired, messages: list[Json], key: str, *, has_system: bool) -> None:
    """Templates refuse a second system message. Moving it to the front would break the cache on every turn."""
    for index, message in enumerate(messages):
        if message.get("role") in ("system", "developer") and (index or has_system):
            messages[index] = message | {"role": "user"}
            repaired.repairs.append(f"{key}[{index}]: {message['role']} message sent as a user message")
    repaired.body[key] = messages


def object_arguments(repaired: Repaired, place: str, given: Any) -> Json | None:
    """What to put in place of a call's arguments that are no JSON object. None if they are one."""
    if isinstance(given, dict) or (isinstance(given, str) and json_object(given.encode()) is not None):
        return None
    repaired.repairs.append(f"{place}: made a call's arguments a JSON object")
    return {"invalid_arguments": given} if given not in (None, "") else {}


def text_arguments(repaired: Repaired, place: str, given: Any) -> str:
    mended = object_arguments(repaired, place, given)
    return (
        given
        if mended is None and isinstance(given, str)
        else json.dumps(given if mended is None else mended, ensure_ascii=False)
    )
