"""Finds an engine that fits this box, or compiles one from the pinned llama-cpp-python."""

import importlib.metadata
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from served import paths
from served.engine.gpu import Gpu
from served.errors import ServedError

log = logging.getLogger(__name__)

# pyproject.toml gives uv the same list, and a test holds the two together.
CMAKE_DEFINES = {
    "LLAVA_BUILD": "OFF",
    "LLAMA_BUILD_TOOLS": "ON",
    "LLAMA_BUILD_SERVER": "ON",
    "LLAMA_TOOLS_INSTALL": "ON",
    "LLAMA_OPENSSL": "OFF",
    "LLAMA_USE_PREBUILT_UI": "OFF",
    "CMAKE_INSTALL_RPATH": "$ORIGIN;$ORIGIN/../lib;$ORIGIN/../lib64",
}
SERVER = "bin/llama-server"


def pinned_version() -> str:
    return next(r.split("==")[1] for r in importlib.metadata.requires("served") or () if r.startswith("llama-cpp"))


def build_dir(gpus: Sequence[Gpu]) -> Path:
    target = "-".join(["cuda", *sorted({f"sm{gpu.capability}" for gpu in gpus})]) if gpus else "cpu"
    return paths.cache_dir() / "engines" / f"{pinned_version()}-{target}"


def find_engine(gpus: Sequence[Gpu]) -> Path | None:
    installed = Path(sysconfig.get_path("platlib"))
    roots = [build_dir(gpus)]
    if not gpus or any(installed.glob("lib*/libggml-cuda.so*")):
        roots.append(installed)
    return next((root / SERVER for root in roots if (root / SERVER).exists()), None)


def find_nvcc() -> str | None:
    return shutil.which(os.environ.get("CUDACXX", "nvcc")) or shutil.which("/usr/local/cuda/bin/nvcc")


def missing_tools(gpus: Sequence[Gpu]) -> str | None:
    if not shutil.which(os.environ.get("CXX", "c++").split()[0]):
        return "there is no C++ compiler. Install one, such as Debian's build-essential."
    if gpus and not find_nvcc():
        return "there is no nvcc. Install the CUDA toolkit, with cuBLAS, or set CUDACXX to its nvcc."
    return None


def build_engine(gpus: Sequence[Gpu], stopping: threading.Event, source: Path | None = None) -> Path:
    """The directory appears only when the build is whole."""
    target = build_dir(gpus)
    target.parent.mkdir(parents=True, exist_ok=True)
    with paths.locked(target.parent) as lock:
        if (target / SERVER).exists():
            return target / SERVER
        if problem := missing_tools(gpus):
            raise ServedError(f"cannot compile the engine: {problem}")
        partial, log_path = Path(f"{target}.partial"), Path(f"{target}.log")
        shutil.rmtree(partial, ignore_errors=True)
        (partial / "tmp").mkdir(parents=True)
        duration = "10 to 60 minutes" if gpus else "about 8 minutes on 2 cores"
        log.info("Compiling the engine into %s. This takes %s, once. Log: %s", target, duration, log_path)
        try:
            _run(pip_command(gpus, partial / "root", source), partial / "tmp", log_path, stopping, lock)
            (partial / "root").rename(target)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return target / SERVER


def pip_command(gpus: Sequence[Gpu], root: Path, source: Path | None) -> list[str]:
    defines = dict(CMAKE_DEFINES)
    if gpus:
        architectures = ";".join(sorted({f"{gpu.capability}-real" for gpu in gpus}))
        defines |= {"GGML_CUDA": "ON", "CMAKE_CUDA_ARCHITECTURES": architectures}
        defines["CMAKE_CUDA_COMPILER"] = find_nvcc() or "nvcc"
    return [
        *(sys.executable, "-m", "pip", "install", "--verbose", "--no-deps", "--no-cache-dir", "--target", str(root)),
        "--no-binary=llama-cpp-python",
        *(f"--config-settings=cmake.define.{name}={value}" for name, value in defines.items()),
        str(source.absolute()) if source else f"llama-cpp-python=={pinned_version()}",
    ]


def _run(command: list[str], scratch: Path, log_path: Path, stopping: threading.Event, lock: int) -> None:
    started = reported = time.monotonic()
    environment = {"CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count())} | os.environ | {"TMPDIR": str(scratch)}
    with log_path.open("wb") as output:
        # It shares the lock, so that a build which outlives a killed daemon is waited for.
        pip = subprocess.Popen(
            command, stdout=output, stderr=output, env=environment, start_new_session=True, pass_fds=[lock]
        )
    try:
        while pip.poll() is None:
            if stopping.wait(0.2):
                raise ServedError("the engine's build was stopped.")
            if time.monotonic() - reported > 15:
                reported = time.monotonic()
                steps = re.findall(r"\[ *(\d+/\d+|\d+%)\]", log_path.read_text(errors="replace"))
                log.info("Compiling the engine: %s after %d s", steps[-1] if steps else "preparing", reported - started)
    finally:
        if pip.poll() is None:
            os.killpg(pip.pid, signal.SIGKILL)
            pip.wait()
    if pip.returncode:
        errors = re.findall(r"(?im)^.*(?:\berror\b|could not find).*$", log_path.read_text(errors="replace"))
        raise ServedError(f"the engine did not compile. {' '.join(map(str.strip, errors[:2]))[:400]} See {log_path}")
