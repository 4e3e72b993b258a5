"""The CUDA toolkit that compiles the engine: NVIDIA's own from PyPI where the box allows it, or else the system's."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from served import paths
from served.errors import ServedError
from served.gpu import OLDEST_CURRENT_CAPABILITY

log = logging.getLogger(__name__)

# Before 13.2 the headers clash with those of glibc 2.42, and 13.2 is reported to miscompile some quantisations.
VERSION = "13.3.1"
WHEELS = (
    "nvidia-cublas==13.6.0.2",
    "nvidia-cuda-cccl==13.3.3.4.1",
    "nvidia-cuda-crt==13.3.73",
    "nvidia-cuda-nvcc==13.3.73",
    "nvidia-cuda-runtime==13.3.29",
    "nvidia-nvml-dev==13.3.29",
    "nvidia-nvvm==13.3.73",
)
OLDEST_DRIVER = 580
_HEADERS = {"cuda_runtime.h": "the CUDA runtime", "cublas_v2.h": "cuBLAS", "nvml.h": "NVML (cuda-nvml-dev)"}


@dataclass(frozen=True)
class Toolkit:
    nvcc: str
    root: Path

    def cmake_defines(self) -> dict[str, str]:
        # The engine looks for the toolkit before it enables the language, so the compiler alone does not select it.
        defines = {"CMAKE_CUDA_COMPILER": self.nvcc, "CUDAToolkit_ROOT": str(self.root)}
        run_path = shlex.quote(f"-Wl,-rpath,{self.root / 'lib64'}")
        # The driver's library is needed to run, and may be absent while linking.
        linker = {"SHARED": run_path, "EXE": f"{run_path} -Wl,--allow-shlib-undefined"}
        return defines | {f"CMAKE_{kind}_LINKER_FLAGS": flags for kind, flags in linker.items()}


def host_compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def wheels_dir() -> Path:
    return paths.cache_dir() / "toolkits" / f"cuda-{VERSION}"


def why_not_wheels(architectures: Sequence[str], driver: str | None, *, offline: bool) -> str | None:
    if os.environ.get("CUDACXX"):
        return "CUDACXX is set"
    if driver and int(driver.partition(".")[0]) < OLDEST_DRIVER:
        return f"driver {driver} is older than {OLDEST_DRIVER}, which CUDA 13 needs"
    if old := [name for name in architectures if int(name) < OLDEST_CURRENT_CAPABILITY]:
        return f"CUDA 13 does not compile for sm_{old[0]}"
    return "--source builds without a network" if offline and not wheels_dir().exists() else None


def system_toolkit(reason: str) -> Toolkit:
    """`reason` is why NVIDIA's wheels will not do."""
    if named := os.environ.get("CUDACXX"):
        if not (nvcc := shutil.which(named)):
            raise ServedError(f"CUDACXX is {named}, which is not a program. Set it to an nvcc, or unset it.")
    elif not (nvcc := shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")):
        raise ServedError(
            f"{reason}, so the system's CUDA toolkit is needed, and there is no nvcc. "
            "Install one that supports the card and the driver, with cuBLAS, or set CUDACXX to its nvcc."
        )
    top = re.search(r"(?m)^#\$ TOP=(.+)$", _run(nvcc, "--dryrun", "-c", "-x", "cu", os.devnull).stdout)
    return Toolkit(nvcc, Path(top[1]).resolve() if top else Path(nvcc).resolve().parents[1])


def wheel_toolkit(pip_install: Callable[[Path, Sequence[str]], None]) -> Toolkit:
    """The engine loads cuBLAS from here, so the directory stays."""
    root = wheels_dir()
    if not root.exists():
        root.parent.mkdir(parents=True, exist_ok=True)
        log.info("Fetching NVIDIA's compiler and libraries, about 1 GB, into %s", root)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            pip_install(Path(scratch, "wheels"), WHEELS)
            _lay_out(unpacked := Path(scratch, "wheels/nvidia/cu13"))
            unpacked.rename(root)
    return Toolkit(str(root / "bin/nvcc"), root)


def _lay_out(root: Path) -> None:
    """Adds what an installed toolkit has and the wheels lack: the linker's names, and a stub of the driver."""
    (root / "lib64").symlink_to("lib")
    for library in list(root.glob("lib/lib*.so.13")):
        library.with_suffix("").symlink_to(library.name)
    declared = _run(*host_compiler(), "-E", "-x", "c++", str(root / "include/cuda.h")).stdout
    functions = sorted(set(re.findall(r"\bCUresult\s+(cu\w+)\s*\(", declared)))
    (stubs := root / "lib/stubs").mkdir(exist_ok=True)
    made = _run(
        *(*host_compiler(), "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", str(stubs / "libcuda.so")),
        *("-x", "c", "-"),
        given="".join(f"void {name}(void) {{}}\n" for name in functions),
    )
    if made.returncode:
        raise ServedError(f"the C++ compiler does not work: {made.stdout.strip()[:300]}")


def check(toolkit: Toolkit, architectures: Sequence[str], driver: str | None) -> None:
    """Finds in seconds what would stop the compile after minutes, or the engine after that."""
    known = re.findall(r"compute_(\d+)", _run(toolkit.nvcc, "--list-gpu-arch").stdout)
    if lacking := [name for name in architectures if name not in known]:
        raise ServedError(
            f"{toolkit.nvcc} cannot compile for sm_{lacking[0]}; it knows {', '.join(sorted(known, key=int))}. "
            "Set CUDACXX to an nvcc that can, or leave that card out with `gpus`."
        )
    release = re.search(r"release (\d+)\.", _run(toolkit.nvcc, "--version").stdout)
    if driver and release and int(release[1]) >= 13 and int(driver.partition(".")[0]) < OLDEST_DRIVER:
        raise ServedError(
            f"{toolkit.nvcc} is CUDA {release[1]}, which driver {driver} cannot run. "
            f"Install driver {OLDEST_DRIVER} or later, or set CUDACXX to the nvcc of CUDA 12."
        )
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch, "probe.cu")).write_text("".join(f"#include <{name}>\n" for name in _HEADERS))
        host = ["-ccbin", named] if (named := os.environ.get("CUDAHOSTCXX")) else []
        tried = _run(toolkit.nvcc, *host, f"-arch=sm_{architectures[0]}", "-c", str(source), "-o", f"{source}.o")
    for name, package in _HEADERS.items():
        if f"{name}: No such file" in tried.stdout:
            raise ServedError(f"the toolkit in {toolkit.root} has no {name}. Install the headers of {package}.")
    if tried.returncode and "rsqrt" in tried.stdout:
        raise ServedError(f"the headers of {toolkit.nvcc} clash with this glibc. Set CUDACXX to CUDA 13.3 or later.")
    if tried.returncode:
        said = " ".join(tried.stdout.split())[:300]
        raise ServedError(f"{toolkit.nvcc} does not work. CUDAHOSTCXX names another C++ compiler for it. {said}")


def _run(*command: str, given: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", check=False
    )
