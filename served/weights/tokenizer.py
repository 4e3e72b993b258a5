"""Counts tokens with a model's own vocabulary, loading no weights. Native code: keep it out of the gateway."""

import ctypes
import functools
import logging
import os
import weakref
from typing import Any

from served.errors import ServedError
from served.weights.files import FileStamp, file_stamp
from served.weights.header import read_header

log = logging.getLogger(__name__)
_CHARACTERS_PER_TOKEN = 3.8


def estimate_tokens(text: str) -> int:
    return round(len(text) / _CHARACTERS_PER_TOKEN)


@functools.cache
def _library() -> tuple[Any, Any]:
    import llama_cpp

    silence = llama_cpp.llama_log_callback(lambda level, text, data: None)
    llama_cpp.llama_log_set(silence, ctypes.c_void_p())
    return llama_cpp, silence  # the callback has to outlive this call


class Tokenizer:
    def __init__(self, path: str) -> None:
        self._llama, _ = _library()
        options = self._llama.llama_model_default_params()
        options.vocab_only = True
        if not (model := self._llama.llama_model_load_from_file(path.encode(), options)):
            raise ServedError(f"cannot load a vocabulary from {path}.")
        weakref.finalize(self, self._llama.llama_model_free, model)
        self._vocabulary = self._llama.llama_model_get_vocab(model)

    def count(self, text: str) -> int:
        data = text.encode()
        # With no room for the tokens, the call returns their number, negated.
        return -int(self._llama.llama_tokenize(self._vocabulary, data, len(data), None, 0, False, True))


def open_tokenizer(path: str, vocabulary_sha256: str) -> Tokenizer | None:
    """None where the file is gone, or no longer holds that vocabulary."""
    return _open(path, vocabulary_sha256, file_stamp(path) if os.path.isfile(path) else None)


@functools.lru_cache(maxsize=4)
def _open(path: str, vocabulary_sha256: str, _file: FileStamp | None) -> Tokenizer | None:
    try:
        if read_header(path).vocabulary_sha256 != vocabulary_sha256:
            raise ServedError(f"{path} has another vocabulary now.")
        return Tokenizer(path)
    except (OSError, ServedError) as error:
        log.warning("Token counts of new parts will be marked as estimates: %s", error)
        return None
