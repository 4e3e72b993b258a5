"""A text as the hashes of its sentences, which is all that a comparison needs. They outlive `prune`."""

import functools
import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import xxhash

_LAYOUT = struct.Struct("<qHH??")  # as a Sentence, with characters in place of tokens
_BREAK = re.compile(r"(?<=[.:!?>])\s+|\\n")
_VARYING = re.compile(r"(?<!\S)(?=\S{0,80}[\d/])[!-~]{1,80}(?!\S)")
_LONG_CHARACTERS = 240
# A row of `ls -l`, of a tree, or of a plain list of files.
_LISTED = re.compile(
    r"[-dl][-rwxsStT]{9}[ .+].*|[ \u2502|]*(?:[\u251c\u2514]|[|`]--).*"
    r"|[ \t*-]{0,24}[\w./@-]{0,300}(?:/|\.\w{1,5}|/[\w-]+)"
)


class Sentence(NamedTuple):
    hash: int
    tokens: float
    line: int
    is_listed: bool
    is_phrase: bool  # it has three words or more, and so is no name


def pack(text: str) -> bytes:
    """Words with a digit or a slash are left out, since sizes, times, ids and paths vary by themselves."""
    rows = (
        _LAYOUT.pack(value, length, min(number, 0xFFFF), *flags)
        for number, line in enumerate(text.split("\n"), 1)
        for value, length, *flags in (_of_line if len(line) > 2000 else _of_usual_line)(line.strip())
    )
    return b"".join(rows)


def _of_line(line: str) -> list[tuple[int, int, bool, bool]]:
    is_listed = bool(_LISTED.fullmatch(line))
    return [
        (
            xxhash.xxh3_64_intdigest(_VARYING.sub("0", piece).encode()) >> 1,
            min(len(piece) + 1, 0xFFFF),
            is_listed,
            piece.count(" ") > 1 or not piece.isascii(),
        )
        for sentence in _BREAK.split(line)
        for piece in _pieces(sentence.split())
    ]


_of_usual_line = functools.lru_cache(maxsize=4096)(_of_line)


def _pieces(words: list[str]) -> Iterator[str]:
    """A long sentence is cut after words that their own hash picks, so that an edit changes one piece alone."""
    start = 0
    for end, word in enumerate(words if sum(map(len, words)) > _LONG_CHARACTERS else (), 1):
        if zlib.crc32(word.encode()) % 8 == 0:
            yield " ".join(words[start:end])
            start = end
    if words[start:]:
        yield " ".join(words[start:])


@functools.lru_cache(maxsize=1024)
def unpack(packed: bytes, tokens: int) -> tuple[Sentence, ...]:
    """The text's tokens are shared among its sentences by their lengths."""
    rows = list(_LAYOUT.iter_unpack(packed))
    rate = tokens / max(1, sum(row[1] for row in rows))
    return tuple(Sentence(value, rate * length, *rest) for value, length, *rest in rows)
