"""Reads what served needs from a GGUF's header.

`gguf.GGUFReader` makes an array for every token and merge, which takes seconds on a large vocabulary. This skips them.
"""

import hashlib
import math
import mmap
import re
import struct
from collections import defaultdict
from typing import Any

import msgspec

from served.errors import ServedError

_SCALARS = {code: struct.Struct(f"<{c}") for code, c in zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True)}
_STRING, _ARRAY = 8, 9
_U32, _U64 = _SCALARS[4], _SCALARS[10]
_ARRAY_HEAD_BYTES = 16
_UNKNOWN, _CONTROL, _ADDED = 2, 3, 4  # types of token
_RECURRENT = (".ssm.", ".wkv.", ".kda.", ".shortconv.")
MTP = "draft-mtp"


class Header(msgspec.Struct, frozen=True):
    training_context: int | None
    draft_type: str  # the engine's name for drafting with this file
    is_embedding: bool
    is_recurrent: bool
    has_window: bool
    split_count: int
    sampler: dict[str, Any]
    vocabulary_sha256: str
    control_tokens: tuple[str, ...]
    # The rest is of this shard alone.
    layer_bytes: int
    head_bytes: int  # loaded only for MTP
    output_bytes: int
    embedding_bytes: int
    attention_layers: int


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.at = data, 4

    def number(self, shape: struct.Struct) -> Any:
        (value,) = shape.unpack_from(self.data, self.at)
        self.at += shape.size
        return value

    def string(self) -> str:
        size = self.number(_U64)
        self.at += size
        if self.at > len(self.data):
            raise struct.error
        return self.data[self.at - size : self.at].decode(errors="replace")

    def value(self) -> Any:
        kind = self.number(_U32)
        if kind != _ARRAY:
            return self.string() if kind == _STRING else self.number(_SCALARS[kind])
        kind, length = self.number(_U32), self.number(_U64)
        if kind == _STRING:
            at, data, unpack = self.at, self.data, _U64.unpack_from
            for _ in range(length):
                at += 8 + unpack(data, at)[0]
            self.at = at
        else:
            self.at += length * _SCALARS[kind].size
        return None


def read_header(path: str) -> Header:
    """Also checks that the file is as long as its header says."""
    again = "Download or copy it again."
    with open(path, "rb") as file:
        if file.read(4) != b"GGUF":
            raise ServedError(f"{path} is not a GGUF file. It may be empty, a web page or a Git LFS pointer. {again}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                header, needed = _parse(_Cursor(data))
            except (struct.error, KeyError, OverflowError, TypeError, ZeroDivisionError, msgspec.ValidationError):
                raise ServedError(f"{path} is truncated or damaged inside its header. {again}") from None
            if len(data) < needed:
                raise ServedError(f"{path} is truncated: it has {len(data):,} of {needed:,} bytes. {again}")
    return header


def _parse(cursor: _Cursor) -> tuple[Header, int]:
    from gguf.constants import GGML_QUANT_SIZES

    _version, tensors, entries = cursor.number(_U32), cursor.number(_U64), cursor.number(_U64)
    values: dict[str, Any] = {}
    vocabulary, starts = hashlib.sha256(), dict[str, int]()
    for _ in range(entries):
        start, key = cursor.at, cursor.string()
        starts[key], values[key] = cursor.at, cursor.value()
        if key.startswith("tokenizer.ggml."):
            vocabulary.update(cursor.data[start : cursor.at])
    data_bytes, found = 0, dict[str, int]()
    for _ in range(tensors):
        name, shape = cursor.string(), [cursor.number(_U64) for _ in range(min(cursor.number(_U32), 8))]
        block, block_bytes = GGML_QUANT_SIZES.get(cursor.number(_U32), (1, 0))
        found[name] = math.prod(shape) // block * block_bytes
        data_bytes = max(data_bytes, cursor.number(_U64) + found[name])
    padding = -cursor.at % values.get("general.alignment", 32) if tensors else 0
    architecture, shards = values.get("general.architecture"), values.get("split.count", 1)
    # In a split file the heads are in a later shard. Gemma's are a file of their own.
    has_heads = values.get(f"{architecture}.nextn_predict_layers") and (
        shards > 1 or any(".nextn." in n for n in found)
    )
    draft_type = MTP if has_heads or "nextn.pre_projection.weight" in found else "draft-simple"
    fields = {
        "training_context": values.get(f"{architecture}.context_length"),
        "draft_type": f"draft-{architecture}" if architecture in ("eagle3", "dflash") else draft_type,
        "is_embedding": bool(values.get(f"{architecture}.pooling_type")),
        "is_recurrent": any(mark in key for key in values for mark in _RECURRENT),
        "has_window": architecture == "llama4" or any(".sliding_window" in key for key in values),
        "split_count": shards,
        "sampler": {k.removeprefix("general.sampling."): v for k, v in values.items() if "general.sampling." in k},
        "vocabulary_sha256": vocabulary.hexdigest(),
        "control_tokens": _control_tokens(cursor.data, starts),
    }
    return msgspec.convert(fields | _sizes(found), Header), cursor.at + padding + data_bytes


def _control_tokens(data: mmap.mmap, starts: dict[str, int]) -> list[str]:
    """Other added tokens, such as <think>, are part of what clients write. Those spelled <|so|> are not."""
    if not {"tokenizer.ggml.tokens", "tokenizer.ggml.token_type"} <= starts.keys():
        return []
    at, kinds_at = (starts[f"tokenizer.ggml.{key}"] + _ARRAY_HEAD_BYTES for key in ("tokens", "token_type"))
    found, unpack = [], _U64.unpack_from
    for kind in struct.unpack_from(f"<{unpack(data, kinds_at - _U64.size)[0]}i", data, kinds_at):
        start, at = at + 8, at + 8 + unpack(data, at)[0]
        if kind in (_UNKNOWN, _CONTROL) or (kind == _ADDED and re.fullmatch(rb"<\|.+\|>", data[start:at])):
            found.append(data[start:at].decode(errors="replace"))
    return [token for token in found if len(token.strip()) > 1]


def _sizes(tensors: dict[str, int]) -> dict[str, int]:
    layers = defaultdict[str, dict[str, int]](dict)
    for name, size in tensors.items():
        if name.startswith("blk."):
            number, _, part = name.removeprefix("blk.").partition(".")
            layers[number][part] = size

    def having(*starts: str) -> set[str]:
        return {number for number, layer in layers.items() if any(part.startswith(starts) for part in layer)}

    # The engine may load only the first head, and need not load a head's own embeddings and output.
    first_head = layers.get(min(heads := having("nextn."), default=""), {})
    return {
        "layer_bytes": sum(sum(layers[number].values()) for number in layers.keys() - heads),
        "head_bytes": sum(size for part, size in first_head.items() if not part.startswith("nextn.")),
        "output_bytes": tensors.get("output.weight", 0),
        "embedding_bytes": tensors.get("token_embd.weight", 0),
        "attention_layers": len(layers.keys() - heads - having("ssm_", "shortconv", "time_mix")),
    }


def tokenizer_entries(path: str) -> tuple[list[bytes], int]:
    """The header's entries for the vocabulary and the chat template, byte for byte, and the number of tokens."""
    read_header(path)
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        cursor, entries, tokens = _Cursor(data), [], 0
        _version, _tensors, count = cursor.number(_U32), cursor.number(_U64), cursor.number(_U64)
        for _ in range(count):
            start, key = cursor.at, cursor.string()
            if key == "tokenizer.ggml.tokens":
                (tokens,) = _U64.unpack_from(data, cursor.at + 2 * _U32.size)
            cursor.value()
            entries += [data[start : cursor.at]] if key.startswith("tokenizer.") or key == "general.name" else []
    return entries, tokens
