"""Finds the instruction files, skills and working directory that a prompt labels in one of the usual ways."""

import posixpath
import re
from collections.abc import Iterator

from served.prompt.sections import Section

Span = tuple[int, int, Section]

_DOCUMENT = r"(?:[\w@~./+-]{0,400}(?:\.(?:md|mdc|mdx|markdown|txt|rst)|\.\w{0,20}(?:rules|hints)))(?![\w/-]|\.\w)"
_INSTRUCTIONS = re.compile(
    r"(?i:agents?|claude|gemini|qwen|crush|conventions|instructions|memory|rules|hints)[^/]*$|/rules/"
)
_TAGGED = re.compile(
    r"""<([\w:-]{1,40})[^<>\n]{0,200}? (?:path|file|filename|src|source|location|name|from)="""
    r"""["']([^"'\n]{1,500})["'][^<>\n]{0,200}(?<!/)>"""
)
_HEADING = re.compile(
    rf"""^[ \t]{{0,8}}(?P<lead>\#{{1,6}}\ |[-=*_]{{2,}}>?\ ?|<!--\ ?|\[|//\ )?
    (?P<words>(?:[A-Za-z][\w'-]{{0,30}}:?\ ){{0,6}}?)[`"'(]?(?P<path>{_DOCUMENT})[`"')]?
    (?:\ \([^()\n]{{0,200}}\))?(?P<tail>\ ?(?:<?[-=*_]{{2,}}>?|\]|:)*)[ \t]*$""",
    re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)
_FENCED = re.compile(rf"(?m)^(`{{4,}})({_DOCUMENT})$")
_SOURCE_WORDS = re.compile(r"(?i)\b(?:from|of|file|source|path):? $")
_FILE_END = re.compile(r"(?im)^\W{0,8}end\b.{0,500}$|^</[\w-]+>|^<(?:available[_-]skills|skills|env\w*)>")
_SAYS_EMPTY = re.compile(r"(?i)\b(?:is (?:currently )?empty|does not exist|not found)\b")
_XML_SKILL = re.compile(r"(?s) {0,16}<skill(?: [^<>\n]{0,2000})?(?:/>|>(?:(?!<skill[ >]).){0,20000}?</skill>)")
_SKILL_FIELD = r"""<{0}>\s{{0,40}}([^<\n]{{1,500}}?)\s{{0,40}}</|<skill[^<>]*? {0}=["']([^"'\n]{{1,500}})"""
_SKILL_LIST = re.compile(
    r"(?im)^(?:<\w{0,20}skills>|#{1,6} .{0,30}\bskills\b.{0,20}"
    r"|.{0,80}\b(?:available skills|skills are available|skills available)\b.{0,200})\n"
)
_SKILL_ITEM = re.compile(
    r"\s{0,4}[-*] [`*]{0,2}(?P<name>[a-z0-9][\w.-]{0,99}(?::[\w.-]+)?)[`*]{0,2}(?:(?::| -| \u2014| \().*)?"
    r"(?:\n(?![-*#<] ?| {0,3}[-*] ).+)*(?:\n|$)"
)
_SKILL_PATH = re.compile(r"[~/.][^\s<>()`'\"]{0,500}/SKILL\.md")
_DIRECTORY = re.compile(
    r"(?i)(?:\b(?:working|current|project|workspace|repo(?:sitory)?)[ _](?:in the )?"
    r"(?:dir(?:ectory)?|root|folder)(?: folder| path)?|\bcwd|\bpwd|\babsolute path(?=:))"
    r"(?: is)?[\"'*]{0,2}[>:= ][\s`'\"(*]{0,4}(/[^\s`'\"<>()]{0,500}?)[.,;]?(?=[\s`'\"<>()*]|$)"
)


def directory_in(text: str) -> str | None:
    return posixpath.normpath(match[1]) if (match := _DIRECTORY.search(text)) else None


def labelled(text: str, rest: Section, *, is_system: bool) -> list[Section]:
    """The text cut into its files, its skills and copies of `rest`."""
    sections, position = [], 0
    for start, end, label in sorted((*_skills(text), *_files(text, is_system=is_system)), key=lambda span: span[0]):
        if start >= position:
            sections += [rest._replace(text=text[position:start]), label._replace(text=text[start:end])]
            position = end
    return [section for section in (*sections, rest._replace(text=text[position:])) if section.text]


def _files(text: str, *, is_system: bool) -> Iterator[Span]:
    """A task may quote any file, so in a user's text only instructions and what is outside the project count."""

    def counts(path: str) -> bool:
        return is_system or bool(_INSTRUCTIONS.search(path)) or path.startswith(("~/", "../")) or "/." in path

    for match in _TAGGED.finditer(text):
        is_file = re.fullmatch(_DOCUMENT, match[2].replace(" ", "_"), re.IGNORECASE) and match[1] != "skill"
        if is_file and counts(match[2]) and (end := text.find(f"</{match[1]}>", match.end())) >= 0:
            yield match.start(), end + len(match[1]) + 3, _file(match[2])
    for match in _FENCED.finditer(text):
        if counts(match[2]) and (end := text.find(f"\n{match[1]}\n", match.end())) >= 0:
            yield match.start(), end + len(match[1]) + 1, _file(match[2])
    headings = [match for match in _HEADING.finditer(text) if _is_heading(match, text) and counts(match["path"])]
    for match, following in zip(headings, [*(each.start() for each in headings[1:]), len(text)], strict=False):
        if fence := re.compile(r"\n(`{3,}|~{3,})").match(text, match.end()):
            closing = re.compile(rf"(?m)^{fence[1]}$").search(text, fence.end(), following)
            end = closing.end() if closing else following
        else:
            ends = (
                e for e in _FILE_END.finditer(text, match.end(), following) if e[0][0] == "<" or match["path"] in e[0]
            )
            closing = next(ends, None)
            end = following if not closing else closing.start() if closing[0][0] == "<" else closing.end()
        body = text[match.end() : end].strip()
        if body and not _SAYS_EMPTY.search(body.partition("\n")[0][:120]):
            yield match.start(), end, _file(match["path"])


def _is_heading(match: re.Match[str], text: str) -> bool:
    if match["words"].lower().startswith("end") or "_" in match["words"]:  # the second is an example of a tool call
        return False
    is_fenced = text.startswith(("\n```", "\n~~~"), match.end())
    is_sourced = _SOURCE_WORDS.search(match["words"]) and (match["words"].endswith(": ") or match["tail"])
    return bool(
        is_sourced
        or (match["lead"] and ("/" in match["path"] or _INSTRUCTIONS.search(match["path"])))
        or (not match["words"] and (is_fenced or ("/" in match["path"] and match["tail"])))
    )


def _file(path: str) -> Section:
    return Section("instructions", path, "", path)


def _skills(text: str) -> Iterator[Span]:
    for match in _XML_SKILL.finditer(text):
        name, place = (_field(match[0], key) for key in ("name", "(?:location|path)"))
        if name:
            path = place.removeprefix("file://") if "/" in place else None
            origin = {"user": "outside", "project": "project"}.get(place)  # where it says that much and no more
            yield match.start(), match.end(), Section("skill", name, "", path, origin=origin)
    for heading in _SKILL_LIST.finditer(text):
        position = heading.end()
        for _ in range(4):  # a few lines may come between the heading and the list
            if _SKILL_ITEM.match(text, position) or text.startswith(("#", "<"), position):
                break
            position = text.find("\n", position) + 1 or len(text)
        while item := _SKILL_ITEM.match(text, position):
            located = _SKILL_PATH.search(item[0])
            yield item.start(), item.end(), Section("skill", item["name"], "", located[0] if located else None)
            position = item.end()


def _field(element: str, name: str) -> str:
    found = re.search(_SKILL_FIELD.format(name), element)
    return found[1] or found[2] if found else ""
