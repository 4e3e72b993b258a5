"""Weights from Hugging Face. A source is pinned to a commit when it is first used, and never moves by itself."""

import hashlib
import re
import threading
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

import msgspec

from served import paths
from served.config.load import secret
from served.errors import ServedError
from served.weights.files import FileCache, shard_names

DEFAULT_QUANTISATION = "Q4_K_M"
_NO_MODEL = re.compile(r"(?i)mmproj|imatrix|(^|/)(mtp|eagle3|dflash)-")
_pinning = defaultdict[str, threading.Lock](threading.Lock)


class _Pin(msgspec.Struct):
    commit: str
    file: str


def choose_file(names: Iterable[str], wanted: str) -> list[str]:
    """The first shards that a file's name or a quantisation can mean. Q4_K_M means UD-Q4_K_M only if nothing else."""
    firsts = sorted({shard_names(name)[0] for name in names if name.endswith(".gguf")})
    if wanted.endswith(".gguf"):
        return [name for name in firsts if name == shard_names(wanted)[0]]
    ending = re.compile(rf"(?i)(^|[-._/]){re.escape(wanted)}(-\d{{5}}-of-\d{{5}})?\.gguf$")
    found = [name for name in firsts if ending.search(name) and not _NO_MODEL.search(name)]
    return [name for name in found if f"ud-{wanted.lower()}" not in name.lower()] or found


def _parts(source: str) -> tuple[str, str]:
    repository, _, wanted = source.partition(":")
    return repository, DEFAULT_QUANTISATION if wanted in ("", "latest") else wanted


def _pin_file(source: str, files: FileCache) -> Path:
    return files.state_dir / "pins" / hashlib.sha256(source.encode()).hexdigest()


def _snapshots(repository: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")


def _known_pin(source: str, files: FileCache) -> _Pin | None:
    """The pin, or else the newest copy in the hub's cache."""
    if (file := _pin_file(source, files)).exists():
        return msgspec.json.decode(file.read_bytes(), type=_Pin)
    repository, wanted = _parts(source)
    for commit in sorted(_snapshots(repository).glob("*"), key=lambda path: -path.stat().st_mtime):
        if len(found := choose_file((str(path.relative_to(commit)) for path in commit.rglob("*")), wanted)) == 1:
            return _Pin(commit.name, found[0])
    return None


def local_path(source: str, files: FileCache) -> str | None:
    pin = _known_pin(source, files)
    path = _snapshots(_parts(source)[0]) / pin.commit / pin.file if pin else None
    return str(path) if path and all(Path(shard).exists() for shard in shard_names(str(path))) else None


def _latest(source: str) -> _Pin:
    from huggingface_hub import model_info

    repository, wanted = _parts(source)
    about = model_info(repository, token=secret("HF_TOKEN"))
    names = [file.rfilename for file in about.siblings or ()]
    if len(found := choose_file(names, wanted)) != 1:
        listed = ", ".join(found or sorted({shard_names(name)[0] for name in names if name.endswith(".gguf")})[:40])
        how_many = "several files" if found else "no file"
        fix = f"Name one of its GGUFs: {listed}." if listed else "It has no GGUF at all."
        raise ServedError(f"{repository} has {how_many} for {wanted}. {fix}")
    return _Pin(about.sha or "", found[0])


def _fetch(source: str, files: FileCache) -> str:
    from huggingface_hub import hf_hub_download

    try:
        with _pinning[source]:
            pin = _known_pin(source, files) or _latest(source)
            if not _pin_file(source, files).exists():
                paths.write_atomically(_pin_file(source, files), msgspec.json.encode(pin))
        if path := local_path(source, files):
            return path
        fetch = partial(hf_hub_download, _parts(source)[0], revision=pin.commit, token=secret("HF_TOKEN"))
        first, *_ = map(fetch, shard_names(pin.file))
        return str(first)
    except ServedError:
        raise
    except Exception as error:  # the hub client lets its HTTP library's errors through
        reason = " ".join(str(error).split())[:300]
        raise ServedError(f"cannot download {source}. Check the name, the network and HF_TOKEN. ({reason})") from None


def download(source: str, files: FileCache) -> str:
    """On a thread that the process does not wait for, since the hub client cannot be told to stop."""
    result: Future[str] = Future()

    def fetch() -> None:
        try:
            result.set_result(_fetch(source, files))
        except ServedError as error:
            result.set_exception(error)

    threading.Thread(target=fetch, daemon=True).start()
    while not wait([result], 0.2).done:
        if files.stopping.is_set():
            raise ServedError("served is stopping.")
    return result.result()
