"""The sampler's keys, and what each is called on the engine's command line and in a GGUF."""

import math
from typing import Any, NamedTuple


class Key(NamedTuple):
    flags: tuple[str, ...]
    gguf: str | None = None
    low: float = -math.inf
    high: float = math.inf
    whole: bool = False


KEYS = {
    "temperature": Key(("--temp", "--temperature"), "temp", low=0),
    "top_k": Key(("--top-k",), "top_k", low=0, whole=True),
    "top_p": Key(("--top-p",), "top_p", low=0, high=1),
    "min_p": Key(("--min-p",), "min_p", low=0, high=1),
    "typical_p": Key(("--typical", "--typical-p"), low=0, high=1),
    "top_n_sigma": Key(("--top-n-sigma", "--top-nsigma")),
    "repeat_penalty": Key(("--repeat-penalty",), "penalty_repeat", low=0),
    "repeat_last_n": Key(("--repeat-last-n",), "penalty_last_n", low=0, whole=True),
    "presence_penalty": Key(("--presence-penalty",)),
    "frequency_penalty": Key(("--frequency-penalty",)),
    "dry_multiplier": Key(("--dry-multiplier",), low=0),
    "dry_base": Key(("--dry-base",), low=1),
    "dry_allowed_length": Key(("--dry-allowed-length",), low=0, whole=True),
    "dry_penalty_last_n": Key(("--dry-penalty-last-n",), low=0, whole=True),
    "xtc_probability": Key(("--xtc-probability",), "xtc_probability", low=0, high=1),
    "xtc_threshold": Key(("--xtc-threshold",), "xtc_threshold", low=0, high=1),
    "dynatemp_range": Key(("--dynatemp-range",)),
    "dynatemp_exponent": Key(("--dynatemp-exp",)),
    "adaptive_target": Key(("--adaptive-target",), high=1),
    "adaptive_decay": Key(("--adaptive-decay",), low=0, high=0.99),
    "mirostat": Key(("--mirostat",), "mirostat", low=0, high=2, whole=True),
    "mirostat_tau": Key(("--mirostat-ent",), "mirostat_tau"),
    "mirostat_eta": Key(("--mirostat-lr",), "mirostat_eta"),
    "seed": Key(("--seed", "-s"), low=0, high=2**32 - 1, whole=True),
}
ORDER = Key(("--samplers", "--sampler-seq", "--sampling-seq"), "sequence")
REPORTED = KEYS | {"samplers": ORDER}
OVERRIDABLE = (*REPORTED, "logit_bias", "ignore_eos", "min_keep", "dry_sequence_breakers")


def tidy(value: Any) -> Any:
    """The engine holds 32-bit floats, and reports 0.6 as 0.6000000238."""
    return float(f"{value:.6g}") if isinstance(value, float) else value


def from_engine(params: dict[str, Any]) -> dict[str, Any]:
    return {key: tidy(params[key]) for key in REPORTED if key in params}
