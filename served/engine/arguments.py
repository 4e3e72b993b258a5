"""The engine's command line and environment. Whatever it would otherwise decide silently is set here."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence

from served import sampler
from served.config.schema import ModelConfig
from served.engine.abilities import Abilities
from served.gpu import Gpu
from served.weights.find import Weights

BATCH_FLAGS = ("--ubatch-size", "-ub")
# A request makes up to three: at its last user message and two near its end. One more serves a client that rewinds.
_CHECKPOINTS = 4
_READS_A_FILE = re.compile(r"--(chat.template|grammar|json.schema).file|-jf")
_ROLE_FLAGS = {"model": "--model", "draft": "--spec-draft-model", "projector": "--mmproj"}
# An engine that lacks one of these lacks the behaviour too, or what depends on it is checked or recorded as null.
_OPTIONAL = (
    ("--fit", "off"),
    ("--no-kv-unified",),
    ("--no-context-shift",),
    ("--no-warmup",),
    ("--no-ui",),
    ("--offline",),
    ("--sse-ping-interval", "-1"),
    ("--no-log-prefix",),
    ("--log-colors", "off"),
    ("--log-verbosity", "4"),  # from which it logs where the weights are, and whether it can rewind
)


def placing_arguments(model: ModelConfig, gpus: Sequence[Gpu], context: int, slots: int) -> list[str]:
    layers = str(model.gpu_layers) if model.gpu_layers is not None else "999" if gpus else "0"
    sizes = ["--ctx-size", str(context * slots), "--parallel", str(slots)]
    devices = ",".join(f"CUDA{n}" for n in range(len(gpus))) or "none"
    return [*sizes, "--gpu-layers", layers, "--device", devices]


def model_arguments(
    model: ModelConfig, weights: Weights, gpus: Sequence[Gpu], abilities: Abilities, slots: int
) -> list[str]:
    *placing, device_flag, devices = placing_arguments(model, gpus, weights.context, slots)
    arguments = ["--alias", model.name, *placing, "--slots"]

    def optional(*words: str) -> list[str]:
        return list(words) if abilities.has(words[0]) else []

    for words in ((device_flag, devices), *_OPTIONAL):
        arguments += optional(*words)
    if model.kv_type != "f16":
        abilities.require("--cache-type-k", "kv_type")
    arguments += optional("--cache-type-k", model.kv_type, "--cache-type-v", model.kv_type)
    for role, flag in _ROLE_FLAGS.items():
        if path := next((path for its_role, path in weights.files if its_role == role), None):
            abilities.require(flag, f"its {role} file")
            arguments += [flag, path]
    if weights.speculation:
        abilities.require(weights.speculation, "its draft model")
        arguments += ["--spec-type", weights.speculation, "--spec-draft-n-max", str(model.draft_tokens)]
        if model.draft:
            arguments += optional("--spec-draft-device", devices) + optional("--spec-draft-ngl", "999" if gpus else "0")
    if model.lookup:  # of the engine's kinds, this one draws on nothing but the request's own conversation
        abilities.require("--spec-ngram-map-k-size-n", "lookup")
        arguments += ["--spec-type", "ngram-map-k", "--spec-ngram-map-k-size-n", "8", "--spec-ngram-map-k-size-m", "16"]
    if model.warm_start and abilities.has("--slot-save-path"):  # snapshots take the place of its own prompt cache
        arguments += optional("--cache-ram", "0") + optional("--no-cache-idle-slots")
        arguments += optional("--ctx-checkpoints", str(_CHECKPOINTS))
    if weights.embeds:
        batch = str(min(weights.context, 8192))  # an input has to fit in one batch
        arguments += ["--embeddings", "--batch-size", batch, "--ubatch-size", batch]
        arguments += [] if weights.header.is_embedding else ["--pooling", "mean"]
    for key, value in model.sampler.items():
        arguments += [sampler.KEYS[key].flags[0], str(value)]
    return [*arguments, *model.engine_args]


def environment(gpus: Sequence[Gpu], home: str, configured: Mapping[str, str] | None = None) -> dict[str, str]:
    """No LLAMA_ARG_*, no user's config.ini and none of the daemon's secrets."""
    inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    # With the second, /slots has the text of a reply so far, which is the only way to it for one that is not streamed.
    return (
        inherited
        | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # huge pages make a checkpoint three times as quick to copy
        | dict(configured or {})
        | {
            "HOME": home,
            "LLAMA_SERVER_SLOTS_DEBUG": "1",
            "CUDA_VISIBLE_DEVICES": ",".join(gpu.cuda_name for gpu in gpus),
        }
    )


def dropped_switches(model: ModelConfig) -> list[str]:
    """Those in served's own environment that were meant for the engine, and do not reach it."""
    return sorted(name for name in os.environ if name.startswith(("GGML_", "NCCL_")) and name not in model.env)


def flag_values(arguments: Sequence[str], names: Sequence[str]) -> list[str]:
    return [value for flag, value in itertools.pairwise(arguments) if flag in names]


def flags_among(arguments: Sequence[str], wanted: re.Pattern[str]) -> list[str]:
    """Those that match, each with its values."""
    kept, keeping = [], False
    for argument in arguments:
        if argument.startswith("-") and not argument[1:].isdigit():
            keeping = bool(wanted.match(argument.replace("_", "-")))
        kept += [argument] if keeping else []
    return kept


def files_named(model: ModelConfig) -> list[str]:
    """Those that the engine reads at its start through a flag in engine_args, such as a chat template."""
    named = (value for flag, value in itertools.pairwise(model.engine_args) if _READS_A_FILE.fullmatch(flag))
    return [path for name in named if os.path.isfile(path := os.path.join(model.directory, name))]


def batch_tokens(model: ModelConfig) -> int:
    """How many the engine computes at once."""
    given = flag_values(model.engine_args, BATCH_FLAGS)
    return int(given[-1]) if given and given[-1].isdigit() else 512
