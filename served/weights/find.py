"""Finds every file of a model, and decides from their headers what can be run."""

import dataclasses
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from served.config.schema import ModelConfig
from served.errors import ServedError
from served.records import Condition, WeightsFile
from served.weights import hub
from served.weights.files import SHARD, FileCache, shard_names
from served.weights.header import MTP, Header

DEFAULT_CONTEXT = 65536


@dataclass(frozen=True)
class Weights:
    files: list[tuple[str, str]]  # (role, path), the model's first shard first
    shards: list[Header]  # of the model itself
    context: int
    speculation: str | None  # the engine's name for the drafter
    mtp_note: str | None
    embeds: bool

    @property
    def header(self) -> Header:
        return self.shards[0]

    def without_drafting(self, reason: str) -> "Weights":
        files = [file for file in self.files if file[0] != "draft"]
        return dataclasses.replace(self, files=files, speculation=None, mtp_note=reason)

    @property
    def path(self) -> str:
        return self.files[0][1]

    @property
    def offloadable_bytes(self) -> int:
        """What a full offload puts on the GPU. The embeddings stay on the CPU, unless they also make the output."""
        output = sum(shard.output_bytes for shard in self.shards) or sum(s.embedding_bytes for s in self.shards)
        has_own_head = self.speculation == MTP and all(role != "draft" for role, _ in self.files)
        head = max(shard.head_bytes for shard in self.shards) if has_own_head else 0
        return sum(shard.layer_bytes for shard in self.shards) + head + output

    def hashed(self, file_cache: FileCache) -> Condition:
        files = tuple(
            WeightsFile(role, path, file_cache.sha256(path), os.path.getsize(path)) for role, path in self.files
        )
        return Condition(
            weights_sha256=combined_sha256([file.sha256 for file in files if file.role == "model"]),
            weights=files,
            vocabulary_sha256=self.header.vocabulary_sha256,
            tokenizer_path=self.path,
        )


def context_of(model: ModelConfig, header: Header) -> int:
    return model.context or min(header.training_context or DEFAULT_CONTEXT, DEFAULT_CONTEXT)


def combined_sha256(shards: list[str]) -> str:
    return shards[0] if len(shards) == 1 else hashlib.sha256("".join(f"{s}\n" for s in shards).encode()).hexdigest()


def name_of(file: Path) -> str:
    return SHARD.sub("", file.name).removesuffix(".gguf") or "model"


def local_path(model: ModelConfig, file_cache: FileCache) -> str | None:
    """Where its weights are, if they are here."""
    return hub.local_path(model.hf, file_cache) if model.hf else model.path


def find_weights(model: ModelConfig, file_cache: FileCache, *, on_gpu: bool) -> Weights:
    files = _shards("model", model.path or hub.download(model.hf or "", file_cache), file_cache)
    shards = [file_cache.header(path) for _, path in files]
    draft = _shards("draft", model.draft, file_cache) if model.draft else []
    heads_file = (draft or files)[0][1]
    draft_type = file_cache.header(heads_file).draft_type
    has_heads = draft_type == MTP
    if model.mtp == "on" and not has_heads:
        name = os.path.basename(heads_file)
        raise ServedError(
            f'mtp = "on", but {name} has no MTP heads. Use a GGUF that includes them, or set mtp = "off".'
        )
    is_wanted = model.mtp == "on" or (model.mtp == "auto" and (on_gpu or bool(draft)))
    mtp = has_heads and is_wanted and not model.embeddings
    speculation = MTP if mtp else draft_type if draft and not has_heads else None
    files += draft if speculation else []
    files += _shards("projector", model.projector, file_cache) if model.projector else []
    for argument in model.engine_args:
        for name in re.findall(r"[^,]+?\.gguf", argument):
            files += _shards("adapter", os.path.join(model.directory, name), file_cache)
    why_not = 'on the CPU it needs mtp = "on"' if model.mtp == "auto" and not is_wanted else "turned off in the config"
    note = None if mtp else why_not if has_heads else "the weights have no MTP heads"
    embeds = model.embeddings or shards[0].is_embedding
    return Weights(files, shards, context_of(model, shards[0]), speculation, note, embeds)


def _shards(role: str, path: str, file_cache: FileCache) -> list[tuple[str, str]]:
    header = file_cache.header(path)
    if header.split_count <= 1:
        return [(role, path)]
    names = shard_names(path)
    if len(names) != header.split_count:
        raise ServedError(f"{path} is one of {header.split_count} shards. Keep their names: NAME-00001-of-0000N.gguf.")
    for name in names:
        file_cache.header(name)
    return [(role, name) for name in names]
