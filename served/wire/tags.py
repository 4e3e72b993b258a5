"""Tags: `key=value,key=value`, in the base URL or a header."""

import re
from urllib.parse import unquote

from served.errors import RequestError

HEADER = "x-served-tags"
MAX_TAGS = 32
MAX_VALUE_LENGTH = 200
_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def parse_tags(*sources: str) -> dict[str, str]:
    """A value may be percent-encoded, which is how it holds a comma or a slash."""
    tags: dict[str, str] = {}
    for item in ",".join(sources).split(","):
        if not item.strip():
            continue
        key, _, value = (unquote(side).strip() for side in item.partition("="))
        if not _KEY.fullmatch(key) or not value or len(value) > MAX_VALUE_LENGTH or not value.isprintable():
            raise RequestError(
                400,
                f"The tag {item[:80]!r} is not valid. Write key=value, with letters, digits or _.- in the key, "
                f"and 1 to {MAX_VALUE_LENGTH} printable characters in the value.",
            )
        if tags.setdefault(key, value) != value:
            raise RequestError(400, f"The tag {key} is given twice, as {tags[key]!r} and {value!r}. Send one.")
        if len(tags) > MAX_TAGS:
            raise RequestError(400, f"A request may have {MAX_TAGS} tags at most.")
    return tags
