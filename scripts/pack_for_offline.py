"""Gathers the wheels, the engine's source and the test vocabulary for `scripts/gpu-check --offline`."""

import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

from huggingface_hub import hf_hub_download

from served.build import toolkit
from served.weights import starter
from tests.support.templates import engine_source

kit, python = Path(sys.argv[1]), sys.argv[2]
kit.mkdir(parents=True, exist_ok=True)
names = [re.match(r"[\w-]+", requirement)[0] for requirement in metadata.requires("served")]
left_out = ("llama-cpp-python", "scipy")  # one is compiled there, and only pass rates need the other
pinned = [f"{name}=={metadata.version(name)}" for name in (*names, "pytest", "hypothesis") if name not in left_out]
for_building = ["diskcache", "scikit-build-core", "ninja", "hatchling", "editables"]
pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", kit / "wheels"]
subprocess.run([*pip, "--python-version", python, *pinned, *for_building], check=True)
for unneeded in ("hf_xet", "pip"):  # one is for downloads, and a new environment has the other
    for file in kit.glob(f"wheels/{unneeded}-*"):
        file.unlink()

with tempfile.TemporaryDirectory() as scratch:  # the engine includes nvml.h, which a minimal toolkit lacks
    subprocess.run([*pip[:-1], scratch, next(name for name in toolkit.WHEELS if "nvml" in name)], check=True)
    (kit / "include").mkdir(exist_ok=True)
    with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
        (kit / "include/nvml.h").write_bytes(wheel.read("nvidia/cu13/include/nvml.h"))

with tarfile.open(engine_source()) as whole, tarfile.open(kit / "llama_cpp_python.tar.xz", "w:xz") as trimmed:
    for member in whole:
        if not re.search(r"/\.git(/|$)|/llama\.cpp/(models|docs|media|tests|benches|examples)(/|$)", member.name):
            trimmed.addfile(member, whole.extractfile(member) if member.isfile() else None)

for name in ("tokenizer.json", "tokenizer_config.json", "config.json"):
    hf_hub_download(starter.REPOSITORY, name, cache_dir=kit / "hub")
print(f"Packed {sum(file.lstat().st_size for file in kit.rglob('*')) / 1e6:.0f} MB into {kit}.")
