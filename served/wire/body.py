"""Decodes a request's JSON within limits, and reads values out of it whatever shape they turn out to have."""

import itertools
import re
from typing import Any

import msgspec

from served.errors import RequestError
from served.records import Json

MAX_BODY_BYTES = 32 << 20
MAX_DEPTH = 128
MAX_SEPARATORS = 1_000_000

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_HALF_PAIR = re.compile(rb"%s(?!%s)|%s(?<!%s%s)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))
_MAX_HALF_PAIRS = 10_000
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)


def decode(raw: bytes) -> tuple[Json, bool]:
    """The body, and whether half a surrogate pair had to be replaced.

    JavaScript clients send those when they cut a tool's output in the middle of an emoji. The engine refuses them,
    and since they stay in the history, it would refuse the rest of the run.
    """
    if len(raw) > MAX_SEPARATORS and _separators(raw) > MAX_SEPARATORS:
        raise RequestError(413, f"The body holds over {MAX_SEPARATORS:,} JSON values.")
    try:
        return _object(raw), False
    except RequestError:
        mended = _without_half_pairs(raw)
        if mended == raw:
            raise
        return _object(mended), True


def _without_half_pairs(raw: bytes) -> bytes:
    mended, searched = bytearray(raw), 0
    for match in itertools.islice(_HALF_PAIR.finditer(raw), _MAX_HALF_PAIRS):
        before, searched = raw[searched : match.start()], match.end()
        if (len(before) - len(before.rstrip(b"\\"))) % 2 == 0:  # or its backslash is itself escaped
            mended[match.start() : match.end()] = rb"\ufffd"
    return bytes(mended)


def _separators(raw: bytes) -> int:
    """Counts values without building them, which for `[[],[],...]` takes twenty times the body's size."""
    count = sum(map(raw.count, (b",", b"[", b"{")))
    if count <= MAX_SEPARATORS:
        return count
    return sum(map(_STRING.sub(b"", raw, count=MAX_SEPARATORS).count, (b",", b"[", b"{")))


def _object(raw: bytes) -> Json:
    too_deep = RequestError(400, f"The body nests more than {MAX_DEPTH} levels deep.")
    try:
        body = msgspec.json.decode(raw.removeprefix(b"\xef\xbb\xbf"))
    except RecursionError:
        raise too_deep from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RequestError(400, f"The body is not valid JSON in UTF-8: {error}.") from None
    if not isinstance(body, dict):
        raise RequestError(400, "The body must be a JSON object.")
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        level = [v for c in level for v in (c.values() if type(c) is dict else c) if type(v) in (dict, list)]
        if not level:
            return body
    raise too_deep


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**53 else None


def without_nulls(value: Json) -> Json:
    """The engine takes a null for a value."""
    return {key: each for key, each in value.items() if each is not None}
