"""Plants a marker in each place from which a client is known, or is said, to read."""

import json
import posixpath
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from served.errors import ServedError
from served.prompt.clients import CLIENTS
from served.prompt.clients.mini_swe_agent import SUBMIT

PROJECT = "~/work/project"
PROJECT_FILES = ("AGENTS.md", "CLAUDE.md")
_FOR_ANY_CLIENT = ("~/.agents/skills", "~/work/AGENTS.md", "~/work/CLAUDE.md", "~/work/.claude/CLAUDE.md")


class Marker(NamedTuple):
    word: str
    text: str  # all that was planted for the model to see


def plant(home: Path, further: Iterable[str]) -> dict[str, Marker]:
    """By place. One that ends in `skills` gets a skill, whose name is the marker, since only that may be sent."""
    known = (place for client in CLIENTS for place in client.home_files or ())
    markers = {}
    for place in dict.fromkeys((*PROJECT_FILES, *known, *_FOR_ANY_CLIENT, *further)):
        word, file = f"served-probe-{secrets.token_hex(4)}", _file_for(place, home)
        text = f"This line was planted to see whether it reaches the model: {word}\n"
        files = _through_settings(file, text) or {file: text}
        if file.name == "skills":
            text = f"name: {word}\ndescription: A planted skill."
            files = {file / word / "SKILL.md": f"---\n{text}\n---\n"}
        try:
            for path, content in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(content)
        except OSError as error:
            raise ServedError(f"cannot plant {place}: {error.strerror}. Name a file, or a `skills` folder.") from None
        markers[place] = Marker(word, text)
    return markers


def _file_for(place: str, home: Path) -> Path:
    from_home = posixpath.normpath(place if place.startswith(("~/", "/")) else f"{PROJECT}/{place}")
    if not from_home.startswith("~/"):
        raise ServedError(
            f"cannot plant {place}, which is outside the throwaway home. "
            "Give a path from the project, or one that starts with ~/ in quotes."
        )
    return home / from_home.removeprefix("~/")


def _through_settings(file: Path, text: str) -> dict[Path, str] | None:
    """For a settings file, which reaches the prompt only in its own format. JSON is also YAML."""
    if file.name == ".aider.conf.yml":
        return {file: json.dumps({"read": [str(named := file.with_name("aider-notes.md"))]}), named: text}
    if file.name == "output-language.md":  # Qwen Code replaces one that has no such line
        return {file: f"<!-- qwen-code:llm-output-language: English -->\n{text}"}
    if file.match("mini-swe-agent/.env"):
        templates = {"system_template": text, "instance_template": f"{{{{task}}}}\nTo finish, echo {SUBMIT}"}
        named = file.with_name("personal.yaml")
        return {file: f"MSWEA_MINI_CONFIG_PATH='{named}'\n", named: json.dumps({"agent": templates})}
    return None
