"""Made-up cards, which the real pynvml reads from a stand-in for NVIDIA's library."""

import ctypes
import functools
import hashlib
import subprocess
from pathlib import Path

import pynvml

from served import gpu, paths
from served.build.engines import find_engine
from served.engine.memory import TOOL
from tests.support import models

SOURCE = Path(__file__).with_name("nvml.c")


@functools.cache
def library():
    path = models.DIRECTORY / f"nvml-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:10]}" / "libnvidia-ml.so.1"
    if not path.exists():
        with paths.replacing(path) as partial:
            subprocess.run(["cc", "-shared", "-fPIC", "-o", partial, SOURCE], check=True)
    return path


def card(number, capability=None, mib=24576, uuid=None):
    major, minor = capability or (8, 6 + 3 * number)
    return f"{uuid or f'GPU-{number}abc'},Card {number},{major},{minor},{mib};"


def install(monkeypatch, *cards):
    """For this process and those that it starts. With no cards, the driver is broken."""
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(library())))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr(gpu, "_start_nvml", pynvml.nvmlInit)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library().parent))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("STAND_IN_CARDS", "".join(cards))
    if not cards:
        monkeypatch.delenv("STAND_IN_CARDS")


def size_as_on_a_card(directory):
    """Puts the CPU engine's tool there, with what it counts as the host's given as the first card's."""
    real = find_engine([]).with_name(TOOL)
    (tool := directory / TOOL).write_text(
        f'#!/bin/bash\n{real} "${{@/CUDA0*/none}}" | sed s/^Host/CUDA0/\necho Host 0 0 0\n'
    )
    tool.chmod(0o755)
