"""What a client sent, besides its prompt, sampler and output limit, that can change a result.

A key counts unless it is known to be harmless, so that a new option of an API cannot slip past.
"""

import hashlib
import json
import re
from collections.abc import Collection
from typing import Any

from served import sampler
from served.records import Json
from served.variables import BAGS

MAX_VALUE_LENGTH = 256  # a longer one is kept as a digest, since settings outlive `prune`
MAX_KEYS = 128
_HARMLESS = re.compile(
    r"model|stream|stream_options|store|include|user|safety_identifier|timings_per_token|return_progress|id_slot"
    r"|(client_|litellm_)?metadata|(prompt_)?cache_(key|retention|options|salt|control|prompt)|idempotency_key"
    r"|(.*[_-])?(session|request|trace|span|conversation|user|run|thread|chat|task|trial|call|message)[_-]?id",
    re.IGNORECASE,
)


def settings_in(body: Json, recorded_apart: Collection[str], *, merges_extra_params: bool = False) -> Json:
    """As sent. A null is the same as no key."""
    kept = {}
    for key, value in body.items():
        if key == "extra_params" and merges_extra_params and isinstance(value, dict):
            value = settings_in(value, recorded_apart) or None
        if not (value is None or key in recorded_apart or key in sampler.OVERRIDABLE or is_harmless(key)):
            kept[key] = value
    return _bounded(kept)


def is_harmless(key: str) -> bool:
    return len(key) < 64 and bool(_HARMLESS.fullmatch(key))


def _bounded(settings: Json, *, is_nested: bool = False) -> Json:
    if len(settings) > MAX_KEYS or any(len(key) > MAX_VALUE_LENGTH for key in settings):
        return {"all": _short(settings)}
    return {
        key: _bounded(value, is_nested=True)
        if key in BAGS and isinstance(value, dict) and not is_nested
        else _short(value)
        for key, value in settings.items()
    }


def _short(value: Any) -> Any:
    text = json.dumps(value, ensure_ascii=False)
    return value if len(text) <= MAX_VALUE_LENGTH else f"sha256:{hashlib.sha256(text.encode()).hexdigest()[:32]}"
