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
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from served import paths
from served.build import toolkit
from served.errors import ServedError
from served.gpu import Gpu, available_memory_bytes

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
# Without its own attention kernel, a kv_type is converted at every step.
_ATTENTION_TYPES = ("f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "f8_e4m3")
SERVER = "bin/llama-server"
_BYTES_PER_JOB = 2 << 30
_DISK_GB = {"cpu": 2, "cuda": 3, "wheels": 3}


def pinned_version() -> str:
    return next(r.split("==")[1] for r in importlib.metadata.requires("served") or () if r.startswith("llama-cpp"))


def architectures_of(gpus: Sequence[Gpu]) -> list[str]:
    return sorted({gpu.capability for gpu in gpus}, key=int)


def build_dir(architectures: Sequence[str]) -> Path:
    target = "-".join(["cuda", *(f"sm{name}" for name in architectures)]) if architectures else "cpu"
    return paths.cache_dir() / "engines" / f"{pinned_version()}-{target}"


def find_engine(gpus: Sequence[Gpu]) -> Path | None:
    """A build for these cards, or for these and others."""
    installed, wanted = Path(sysconfig.get_path("platlib")), architectures_of(gpus)
    roots = [build_dir(wanted)]
    if gpus:
        built = sorted(roots[0].parent.glob(f"{pinned_version()}-cuda-*"))
        roots += [root for root in built if set(re.findall(r"-sm(\d+)", root.name)) >= set(wanted)]
    if not gpus or any(installed.glob("lib*/libggml-cuda.so*")):
        roots.append(installed)
    return next((root / SERVER for root in roots if (root / SERVER).exists()), None)


def job_count() -> int:
    return max(1, min(len(os.sched_getaffinity(0)), available_memory_bytes() // _BYTES_PER_JOB))


def build_engine(
    architectures: Sequence[str], driver: str | None, stopping: threading.Event, source: Path | None = None
) -> Path:
    """For the CPU where there are no architectures. The directory appears only when the build is whole."""
    target = build_dir(architectures)
    target.parent.mkdir(parents=True, exist_ok=True)
    with paths.locked(target.parent) as lock:
        if (target / SERVER).exists():
            return target / SERVER
        for stale in target.parent.glob("partial-*"):
            shutil.rmtree(stale, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="partial-", dir=target.parent) as scratch:
            pip = _Pip(Path(scratch), Path(f"{target}.log"), stopping, lock)
            try:
                defines = _prepare(architectures, driver, pip, offline=source is not None)
            except ServedError as error:
                raise ServedError(f"cannot compile the engine: {error}") from None
            duration = "about 45 minutes" if architectures else "about 15 minutes"
            log.info("Compiling the engine into %s, once. That is %s of work for one core.", target, duration)
            pip.install(Path(scratch, "root"), source_arguments(defines, source))
            Path(scratch, "root").rename(target)
    return target / SERVER


def _prepare(architectures: Sequence[str], driver: str | None, pip: "_Pip", *, offline: bool) -> dict[str, str]:
    """Finds all that the compile needs, and gives CMake's settings."""
    if not shutil.which(toolkit.host_compiler()[0]):
        raise ServedError("there is no C++ compiler. Install one, such as Debian's build-essential.")
    reason = toolkit.why_not_wheels(architectures, driver, offline=offline)
    needed = _DISK_GB["cuda" if architectures else "cpu"]
    needed += _DISK_GB["wheels"] if architectures and not reason and not toolkit.wheels_dir().exists() else 0
    if (free := shutil.disk_usage(pip.scratch).free / 1e9) < needed:
        raise ServedError(f"it needs {needed} GB in {paths.cache_dir()}, and {free:.1f} GB are free.")
    if not architectures:
        return CMAKE_DEFINES
    chosen = toolkit.system_toolkit(reason) if reason else toolkit.wheel_toolkit(pip.install)
    log.info("Using %s%s", chosen.nvcc, f", since {reason}" if reason else "")
    toolkit.check(chosen, architectures, driver)
    return CMAKE_DEFINES | {
        "GGML_CUDA": "ON",
        "CMAKE_CUDA_ARCHITECTURES": ";".join(f"{name}-real" for name in architectures),
        "GGML_CUDA_FA_QUANTS": ",".join(f"{name}-{name}" for name in _ATTENTION_TYPES),
        **chosen.cmake_defines(),
    }


def source_arguments(defines: dict[str, str], source: Path | None) -> list[str]:
    return [
        "--no-binary=llama-cpp-python",
        *(f"--config-settings=cmake.define.{name}={value}" for name, value in defines.items()),
        str(source.absolute()) if source else f"llama-cpp-python=={pinned_version()}",
    ]


def cause_of_failure(output: str) -> str:
    """The first real error. What CMake could not find and went on without, such as NCCL, is none."""
    if re.search(r"Killed signal terminated|died due to signal 9|(?m:^\s*Killed$)", output):
        return "The compiler was killed, most likely for lack of memory. Set CMAKE_BUILD_PARALLEL_LEVEL=1."
    causes = (
        r"No space left on device",
        r"CMake Error.*(?:\n +\S.*){0,3}",
        r"(?m)^.*(?:\S: (?:fatal )?error\b|nvcc fatal|undefined reference|cannot find -l).*",
        r"(?im)^\s*\w*error: (?!could not install|subprocess-exited).*",
    )
    found = next((match[0] for pattern in causes if (match := re.search(pattern, output))), output[-400:])
    return " ".join(found.split())[-400:]


@dataclass(frozen=True)
class _Pip:
    scratch: Path
    log_path: Path
    stopping: threading.Event
    lock: int

    def install(self, root: Path, arguments: Sequence[str]) -> None:
        command = [sys.executable, "-m", "pip", "install", "--verbose", "--no-deps", "--no-cache-dir"]
        environment = {"CMAKE_BUILD_PARALLEL_LEVEL": str(job_count())} | os.environ | {"TMPDIR": str(self.scratch)}
        with self.log_path.open("wb") as output:
            # It shares the lock, so that a build which outlives a killed daemon is waited for.
            pip = subprocess.Popen(
                [*command, "--target", str(root), *arguments],
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
                pass_fds=[self.lock],
            )
        try:
            self._follow(pip)
        finally:
            if pip.poll() is None:
                os.killpg(pip.pid, signal.SIGKILL)
                pip.wait()
        if pip.returncode:
            raise ServedError(f"the build failed. {cause_of_failure(self._output())} See {self.log_path}")

    def _output(self) -> str:
        return self.log_path.read_text(errors="replace")

    def _follow(self, pip: "subprocess.Popen[bytes]") -> None:
        started = reported = time.monotonic()
        while pip.poll() is None:
            if self.stopping.wait(0.2):
                raise ServedError("the engine's build was stopped.")
            if time.monotonic() - reported > 15:
                reported = time.monotonic()
                steps = re.findall(r"\[ *(\d+/\d+|\d+%)\]", self._output())
                log.info("Building the engine: %s after %d s", steps[-1] if steps else "preparing", reported - started)
