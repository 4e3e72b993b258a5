"""Reads what served needs from a GGUF's header.

`gguf.GGUFReader` makes an array for every token and merge, which takes seconds on a large vocabulary. This skips them.
"""

import hashlib
import math
import mmap
import struct
from typing import Any

import msgspec

from served.errors import ServedError

_SCALARS = {code: struct.Struct(f"<{c}") for code, c in zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True)}
_STRING, _ARRAY = 8, 9
_U32, _U64 = _SCALARS[4], _SCALARS[10]
_CHECKPOINTED = (".ssm.", ".wkv.", ".kda.", ".shortconv.", ".sliding_window")


class Header(msgspec.Struct, frozen=True):
    training_context: int | None
    has_mtp_heads: bool
    is_embedding: bool
    checkpointed: bool  # recurrent or sliding-window state, which resumes only where a checkpoint was made
    split_count: int
    sampler: dict[str, Any]
    vocabulary_sha256: str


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
    vocabulary = hashlib.sha256()
    for _ in range(entries):
        start, key = cursor.at, cursor.string()
        values[key] = cursor.value()
        if key.startswith("tokenizer.ggml."):
            vocabulary.update(cursor.data[start : cursor.at])
    data_bytes, has_heads = 0, False
    for _ in range(tensors):
        has_heads |= ".nextn." in cursor.string()
        elements = math.prod(cursor.number(_U64) for _ in range(min(cursor.number(_U32), 8)))
        block, block_bytes = GGML_QUANT_SIZES.get(cursor.number(_U32), (1, 0))
        data_bytes = max(data_bytes, cursor.number(_U64) + elements // block * block_bytes)
    padding = -cursor.at % values.get("general.alignment", 32) if tensors else 0
    architecture, shards = values.get("general.architecture"), values.get("split.count", 1)
    fields = {
        "training_context": values.get(f"{architecture}.context_length"),
        # In a split file the heads are in a later shard.
        "has_mtp_heads": bool(values.get(f"{architecture}.nextn_predict_layers")) and (has_heads or shards > 1),
        "is_embedding": bool(values.get(f"{architecture}.pooling_type")),
        "checkpointed": any(mark in key for key in values for mark in _CHECKPOINTED),
        "split_count": shards,
        "sampler": {k.removeprefix("general.sampling."): v for k, v in values.items() if "general.sampling." in k},
        "vocabulary_sha256": vocabulary.hexdigest(),
    }
    return msgspec.convert(fields, Header), cursor.at + padding + data_bytes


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
