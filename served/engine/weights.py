"""Finds every file of a model, and decides from their headers what can be run."""

import hashlib
import os
import re
import threading
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path

from served.config.schema import ModelConfig
from served.engine.files import FileCache
from served.engine.header import Header
from served.errors import ServedError
from served.records import Condition, WeightsFile

DEFAULT_CONTEXT = 65536
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")


@dataclass(frozen=True)
class Weights:
    files: list[tuple[str, str]]  # (role, path), the model's first shard first
    header: Header
    context: int
    speculation: str | None  # the engine's name for the drafter
    mtp_note: str | None
    embeds: bool

    @property
    def path(self) -> str:
        return self.files[0][1]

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
    return _SHARD.sub("", file.name).removesuffix(".gguf") or "model"


def shard_names(name: str) -> list[str]:
    if not (match := _SHARD.search(name)):
        return [name]
    return [f"{name[: match.start()]}-{n:05}-of-{match[2]}.gguf" for n in range(1, int(match[2]) + 1)]


def _download(source: str) -> str:
    """A file in Hugging Face's cache is used as it is, so weights never change by themselves during a benchmark."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, _, name = source.partition(":")
    try:
        cached = [(shard, try_to_load_from_cache(repository, shard)) for shard in shard_names(name)]
        found = [path if isinstance(path, str) else hf_hub_download(repository, shard) for shard, path in cached]
    except Exception as error:  # the hub client lets its HTTP library's errors through
        reason = " ".join(str(error).split())[:300]
        raise ServedError(f"cannot download {source}. Check the name, the network and HF_TOKEN. ({reason})") from None
    return str(found[0])


def local_path(model: ModelConfig) -> str | None:
    """Where its weights are, if they are here."""
    if not model.hf:
        return model.path
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(*model.hf.split(":", 1))
    return cached if isinstance(cached, str) else None


def download(source: str, stopping: threading.Event) -> str:
    """On a thread that the process does not wait for, since the hub client cannot be told to stop."""
    result: Future[str] = Future()

    def fetch() -> None:
        try:
            result.set_result(_download(source))
        except ServedError as error:
            result.set_exception(error)

    threading.Thread(target=fetch, daemon=True).start()
    while not wait([result], 0.2).done:
        if stopping.is_set():
            raise ServedError("served is stopping.")
    return result.result()


def find_weights(model: ModelConfig, file_cache: FileCache) -> Weights:
    files = _shards("model", model.path or download(model.hf or "", file_cache.stopping), file_cache)
    header = file_cache.header(files[0][1])
    draft = _shards("draft", model.draft, file_cache) if model.draft else []
    heads_file = (draft or files)[0][1]
    has_heads = file_cache.header(heads_file).has_mtp_heads
    if model.mtp == "on" and not has_heads:
        name = os.path.basename(heads_file)
        raise ServedError(
            f'mtp = "on", but {name} has no MTP heads. Use a GGUF that includes them, or set mtp = "off".'
        )
    mtp = has_heads and model.mtp != "off" and not model.embeddings
    speculation = "draft-mtp" if mtp else "draft-simple" if draft and not has_heads else None
    files += draft if speculation else []
    files += _shards("projector", model.projector, file_cache) if model.projector else []
    for argument in model.engine_args:
        for name in re.findall(r"[^,]+?\.gguf", argument):
            files += _shards("adapter", os.path.join(model.directory, name), file_cache)
    note = None if mtp else "turned off in the config" if has_heads else "the weights have no MTP heads"
    return Weights(files, header, context_of(model, header), speculation, note, model.embeddings or header.is_embedding)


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
