"""Gives a section the names and digests by which it is recognised in another run, directory or home."""

import hashlib
import posixpath
import re
from collections.abc import Iterable
from typing import Literal

from served.prompt import sentences
from served.prompt.client import Identity
from served.prompt.sections import Section
from served.records import Part

PREAMBLE_KINDS = ("base", "instructions", "skill", "tool", "mcp", "environment", "reminder", "example", "template")

_DOT_DIRECTORY = r"/\.(?:claude|codex|agents|pi|config|opencode|omp|qwen|gemini|cursor|aider)/"
_IN_HOME = re.compile(r"~|(?:/root|/(?:home|Users)/[^/]+)/\.")
_ANY_PATH = re.compile(r"(?<![\w./:<-])/[\w.@-]+/[\w./@-]+")
_CHANGING = re.compile(
    rf"(?<![\w./-])/[\w./ -]{{0,300}}?(?={_DOT_DIRECTORY})"  # a home
    r"|\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b(?=[a-f]{0,16}\d)[0-9a-f]{7,64}\b|\b\d\d?:\d\d:\d\d(?:\.\d+)?"  # an id, a time
)
_PACKAGED = re.compile(r"/(?:node_modules|site-packages|dist-packages|plugins/packages)/")


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:32]


def is_preamble(kind: str) -> bool:
    return kind in PREAMBLE_KINDS


def is_compared(kind: str) -> bool:
    return kind != "template" and (is_preamble(kind) or kind == "task")


def is_steady(kind: str) -> bool:
    """The environment and the template's share vary by themselves."""
    return is_preamble(kind) and kind not in ("environment", "template")


def preamble_tokens(parts: Iterable[Part]) -> int:
    return sum(part.tokens for part in parts if is_preamble(part.kind))


def preamble_digest(parts: Iterable[Part]) -> str:
    """The same for two runs whose preambles differ only in date, directory, home and ids."""
    held = (part for part in parts if is_steady(part.kind))
    return digest(*sorted(f"{part.kind} {part.key} {part.stable_digest}" for part in held))


def to_part(section: Section, identity: Identity, tokens: int, *, estimated: bool) -> Part:
    exact = digest(section.text)
    if not is_compared(section.kind):
        return Part(section.kind, section.name, tokens, exact, estimated=estimated)
    key, origin = _place(section, identity)
    stable, path = stable_text(section, identity), full_path(section, identity)
    name = path if path and section.name == section.path else section.name
    packed = sentences.pack(stable)
    return Part(section.kind, name, tokens, exact, key, digest(stable), section.server, path, origin, estimated, packed)


def stable_text(section: Section, identity: Identity) -> str:
    """Free of dates, directories, homes and ids."""
    text = section.text.replace(section.path, _place(section, identity)[0]) if section.path else section.text
    for directory in filter(None, (identity.directory, identity.project)):
        if len(directory) > 1:  # Claude Code also names a folder after the directory, with dashes
            text = text.replace(directory, ".").replace(re.sub(r"[^A-Za-z0-9]", "-", directory), "-")
    text = _CHANGING.sub("", text)
    if section.kind in ("base", "tool"):  # clients mention their own temporary and install directories
        text = _ANY_PATH.sub("", text)
    return text.strip()


def full_path(section: Section, identity: Identity) -> str | None:
    is_relative = section.path and not section.path.startswith(("/", "~", "http:", "https:"))
    return (
        posixpath.normpath(posixpath.join(identity.directory or "", section.path or ""))
        if is_relative
        else section.path
    )


def is_inside(path: str, identity: Identity) -> bool:
    """An agent that starts in a home does not make the home's settings a part of its project."""
    project = identity.project or identity.directory
    if not path.startswith(("/", "~", "http:", "https:")):
        return not path.startswith("../")
    is_settings = _IN_HOME.match(path) and not _IN_HOME.match(project or "")
    return bool(project and project != "/" and path.startswith(project.rstrip("/") + "/") and not is_settings)


def _place(section: Section, identity: Identity) -> tuple[str, Literal["project", "outside", "client"]]:
    if not (path := full_path(section, identity)):
        return section.name, "outside" if section.origin == "outside" else "project" if section.origin else "client"
    project, inside = identity.project or identity.directory, is_inside(path, identity)
    if not inside and _PACKAGED.search(path):  # it is part of the agent
        return section.name if section.kind == "skill" else _PACKAGED.split(path)[-1], "client"
    if section.kind == "skill":
        name = section.name
    elif not inside and (dotted := re.search(_DOT_DIRECTORY, path)):
        name = "~" + path[dotted.start() :]
    elif project and project.startswith("/") and path.startswith("/"):
        name = posixpath.relpath(path, project)
    else:
        name = path
    # With no project directory to go by, only a home is known to be outside it.
    return name, "project" if inside else "outside" if project or _IN_HOME.match(path) or path.startswith(
        "../"
    ) else "client"
