"""Says what differs between two sets of runs in words, where the values themselves are hashes."""

import os
import re

from served.ledger import facts, fingerprints, parts
from served.ledger.store import Ledger
from served.prompt.diff import Items, changes_between, items_of
from served.prompt.parts import is_preamble, is_steady, preamble_tokens
from served.prompt.places import is_said
from served.reports.variables import RunVariables
from served.verdicts.wording import change_lines

_HASH = re.compile(r"(?:\w+_sha256 )?\b[0-9a-f]{12,64}\b")


def in_words(ledger: Ledger, variable: str, value: str, name: str, run: RunVariables) -> str:
    """`run` is one that has the value."""
    condition = facts.condition_of(ledger, run.first.ending)
    files = {file.sha256[:12]: os.path.basename(file.path) for file in condition.weights} if condition else {}

    def named(found: re.Match[str]) -> str:
        digest = found[0].rpartition(" ")[2][:12]
        if variable == "preamble":
            return f"{preamble_tokens(parts.of(ledger, run.first.request.id)):,} tokens, as in run {name}"
        return f"{files[digest]} ({digest[:6]})" if digest in files else f"that of run {name}"

    is_hashed = variable in ("weights", "template", "mtp", "preamble", "project files")
    return _HASH.sub(named, value) if is_hashed else value


def preamble_changes(ledger: Ledger, a: RunVariables, b: RunVariables) -> list[str]:
    def steady(request: int) -> Items:
        learns = fingerprints.get(ledger, request).identity.learns
        own = (
            p for p in parts.of(ledger, request) if is_preamble(p.kind) and is_steady(p.kind) and p.origin != "project"
        )
        return {key: item for key, item in items_of(own).items() if not (learns and is_said(item))}

    return list(change_lines(changes_between(steady(a.first.request.id), steady(b.first.request.id))))
