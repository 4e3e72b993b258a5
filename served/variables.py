"""The one list of what can change a result. The manifest, `compare`, the alarm and the snapshot key all read it.

A variable's value is a flat object of facets. Facets that move together are one variable, so that one change is not
counted as several. A field of the condition, or a client's setting, that is not named here is a variable of its own.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict

from served.records import Condition, Json
from served.sampler import tidy

Values = dict[str, Json]  # by variable
MAX_SHOWN_LENGTH = 80

# These follow from other fields, or only say where something came from.
DESCRIPTIVE_FIELDS = (
    "weights",
    "vocabulary_sha256",
    "tokenizer_path",
    "template_omits",
    "template_repairs",
    "template_cannot",
    "effort_levels",
    "modalities",
    "buffers",
    "sampler_sources",
    "mtp_note",
)
_SERVER_GROUPS = {
    "weights": ("weights_sha256", "projector", "adapter", "upstream", "upstream_model"),
    "template": ("template_sha256",),
    "engine": ("engine_build", "engine_config_sha256"),
    "device": ("device", "gpus", "driver", "gpu_layers"),
    "mtp": ("mtp", "speculation", "draft_tokens", "draft", "lookup"),
}
_VARIABLE_OF = {facet: name for name, facets in _SERVER_GROUPS.items() for facet in facets}
NOT_IN_SNAPSHOTS = ("sampler", "max_output_tokens", "pin")
_UNSEEN_BEHIND_UPSTREAM = ("weights", "template", "engine", "device", "kv_type", "mtp", "sampler")

# How the APIs and the templates spell one setting.
_SETTING_GROUPS = {
    "thinking": re.compile(r"think|reasoning(?!_format)|effort"),
    "stop": re.compile(r"^stop(_sequences)?$"),
    "response_format": re.compile(
        r"^(response_format|json_schema|grammar|output_format|(text|output_config)\.format)$"
    ),
}
BAGS = ("chat_template_kwargs", "extra_params", "output_config", "text")  # each key of these stands by itself


def of_server(condition: Condition) -> Values:
    facets = {name: value for name, value in asdict(condition).items() if name not in DESCRIPTIVE_FIELDS}
    for file in condition.weights:
        if file.role != "model":
            facets[file.role] = (*facets.get(file.role, ()), file.sha256)
    values: Values = {"sampler": facets.pop("sampler") or {}}
    for facet, value in facets.items():
        if value not in (None, ()):
            values.setdefault(_VARIABLE_OF.get(facet, facet), {})[facet] = value
    return values


def unseen(condition: Condition) -> tuple[str, ...]:
    """The server's variables that served cannot look at."""
    return _UNSEEN_BEHIND_UPSTREAM if condition.upstream else ()


def of_client(client: str, version: str | None, sampler: Json, output_limit: int | None, settings: Json) -> Values:
    values: Values = {
        "client": {"client": " ".join(filter(None, (client, version)))},
        "sampler": {key: tidy(value) for key, value in sampler.items()},
        "output limit": {} if output_limit is None else {"output limit": output_limit},
    }
    for facet, value in _flat(settings):
        plain = facet.removeprefix("extra_params.")
        name = next((name for name, pattern in _SETTING_GROUPS.items() if pattern.search(plain)), None)
        # A client may send a key named like one of the server's variables.
        values.setdefault(name or f"setting {plain}", {})[facet] = value
    return values


def is_about_thinking(key: str) -> bool:
    return bool(_SETTING_GROUPS["thinking"].search(key))


def _flat(settings: Json, prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in settings.items():
        if key in BAGS and isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def snapshot_key(condition: Condition) -> str:
    values = {name: value for name, value in of_server(condition).items() if name not in NOT_IN_SNAPSHOTS}
    return hashlib.sha256(canonical(values).encode()).hexdigest()


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def differing(values: Iterable[Json]) -> list[str]:
    """The facets that are not the same in all."""
    values = list(values)
    facets = dict.fromkeys(facet for value in values for facet in value)
    return [facet for facet in facets if len({canonical(value.get(facet)) for value in values}) > 1]


def changes(old: Values, new: Values) -> list[tuple[str, str, Any, Any]]:
    """Each as its variable, its facet, and its value before and after."""
    sides = ((name, old.get(name, {}), new.get(name, {})) for name in old | new)
    return [(name, facet, a.get(facet), b.get(facet)) for name, a, b in sides for facet in differing((a, b))]


def label(name: str, value: Json) -> str:
    return ", ".join(shown(each) if facet == name else f"{facet} {shown(each)}" for facet, each in value.items())


def shown(value: Any) -> str:
    """Short, and never a prompt's worth of text. Two values that differ are shown differently."""
    if value is None:
        return "unset"
    words = value if isinstance(value, tuple) else (value,)
    text = " ".join(word if isinstance(word, str) else canonical(word) for word in words)
    text = re.sub(r"\b([0-9a-f]{12})[0-9a-f]{20,52}\b", r"\1", text)
    if len(text) <= MAX_SHOWN_LENGTH or isinstance(value, tuple):  # a tuple comes from the config
        return text
    return f"a long value ({hashlib.sha256(text.encode()).hexdigest()[:8]})"
