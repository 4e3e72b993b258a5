"""What a llama-server of another release or fork accepts, learned from its --help."""

import functools
import re
import subprocess
from dataclasses import dataclass

from served.engine.log import missing_driver
from served.errors import ServedError
from served.weights.files import FileStamp, file_stamp

ESSENTIAL_FLAGS = ("--model", "--alias", "--host", "--ctx-size", "--parallel", "--gpu-layers", "--slots")


@dataclass(frozen=True)
class Abilities:
    words: frozenset[str] | None = None  # of its help; None for served's own build, which has everything

    def has(self, word: str) -> bool:
        """A flag, or a value such as a draft type."""
        return self.words is None or word in self.words

    def require(self, word: str, needed_for: str) -> None:
        if not self.has(word):
            raise ServedError(f"engine.binary has no {word}, which {needed_for} needs. Use a newer llama-server.")


def abilities_of(binary: str, environment: dict[str, str]) -> Abilities:
    try:
        abilities = _read(binary, tuple(environment.items()), file_stamp(binary))
    except OSError as error:
        raise ServedError(f"cannot run {binary}: {error.strerror}. Check engine.binary.") from None
    except subprocess.TimeoutExpired:
        raise ServedError(f"{binary} does not answer --help. Check engine.binary.") from None
    if lacking := [flag for flag in ESSENTIAL_FLAGS if not abilities.has(flag)]:
        raise ServedError(f"{binary} has no {', '.join(lacking)}, which served needs. Check engine.binary.")
    return abilities


@functools.lru_cache(maxsize=16)
def _read(binary: str, environment: tuple[tuple[str, str], ...], _file: FileStamp) -> Abilities:
    done = subprocess.run(
        [binary, "--help"], env=dict(environment), capture_output=True, errors="replace", timeout=60, check=False
    )
    if done.returncode and not done.stdout:
        said = " ".join(done.stderr.split())[-300:]
        raise ServedError(missing_driver(done.stderr) or f"{binary} does not run: {said}. Check engine.binary.")
    return Abilities(frozenset(re.findall(r"[\w-]+", done.stdout + done.stderr)))
