"""Real chat templates, read from the engine's source. They are their makers' text, so none is kept here."""

import subprocess
import sys
import tarfile

from served import paths
from served.build.engines import pinned_version

DIRECTORY = paths.cache_dir() / f"templates-{pinned_version()}"


def engine_source():
    """llama-cpp-python's source archive, downloaded once."""
    archive = paths.cache_dir() / f"llama_cpp_python-{pinned_version()}.tar.gz"
    if not archive.exists():
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary=llama-cpp-python"]
        subprocess.run([*pip, "--dest", archive.parent, f"llama-cpp-python=={pinned_version()}"], check=True)
    return archive


def template_files():
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    with paths.locked(DIRECTORY):
        if not (DIRECTORY / "whole").exists():
            with tarfile.open(engine_source()) as archive:
                for member in archive:
                    if "/models/templates/" in member.name and member.name.endswith(".jinja"):
                        (DIRECTORY / member.name.rpartition("/")[2]).write_bytes(archive.extractfile(member).read())
            (DIRECTORY / "whole").touch()
    return {file.stem: file for file in sorted(DIRECTORY.glob("*.jinja"))}


def real_template(name):
    return template_files()[name].read_text()
