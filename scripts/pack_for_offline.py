"""Gathers the wheels, the engine's source and the test vocabulary for `scripts/gpu-check --offline`."""

import re
import subprocess
import sys
import tarfile
from importlib import metadata
from pathlib import Path

from huggingface_hub import hf_hub_download

from served.engine import starter
from tests.support.agents import engine_source

kit = Path(sys.argv[1])
kit.mkdir(parents=True, exist_ok=True)
names = [re.match(r"[\w-]+", requirement)[0] for requirement in metadata.requires("served")]
pinned = [
    f"{name}=={metadata.version(name)}" for name in (*names, "pytest", "hypothesis") if name != "llama-cpp-python"
]
for_building = ["diskcache", "scikit-build-core", "ninja", "hatchling", "editables"]
pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", kit / "wheels"]
subprocess.run([*pip, *pinned, *for_building], check=True)

with tarfile.open(engine_source()) as whole, tarfile.open(kit / "llama_cpp_python.tar.gz", "w:gz") as trimmed:
    for member in whole:
        if not re.search(r"/\.git(/|$)|/llama\.cpp/(models|docs|media|tests|benches|examples)(/|$)", member.name):
            trimmed.addfile(member, whole.extractfile(member) if member.isfile() else None)

for name in ("tokenizer.json", "tokenizer_config.json", "config.json"):
    hf_hub_download(starter.REPOSITORY, name, cache_dir=kit / "hub")
print(f"Packed {sum(file.lstat().st_size for file in kit.rglob('*')) / 1e6:.0f} MB into {kit}.")
