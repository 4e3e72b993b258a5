"""Requests and runs as the commands, the API and the pages show them."""

import functools
import json
from collections import Counter
from typing import Any

import msgspec
from msgspec.structs import asdict

from served.audit.reading import sections_of, stored_parts, stored_reading
from served.errors import ServedError
from served.ledger import facts
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.prompt.diff import changes_between, items_of, key_of, text_diff
from served.prompt.parts import preamble_digest, preamble_tokens
from served.records import Arrival, Condition, Counts, Ending, Json, Launch, iso_time, was_processed

COUNTS = Counts.__struct_fields__
_TIMES = ("queue_seconds", "first_token_seconds", "decode_seconds", "duration_seconds")


class Views:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.condition = functools.cache(lambda launch: facts.get(ledger, Launch, launch).condition)

    def run_named(self, name: str) -> int:
        """A run by its name, or the run of a request."""
        kind, number = self._resolve(name, runs_first=True)
        return number if kind == "run" else int(self.ledger.value("SELECT run FROM requests WHERE id = ?", number))

    def request_named(self, name: str) -> tuple[int, bool]:
        """A request by its number, or the first request of a run, and whether a run was named."""
        kind, number = self._resolve(name, runs_first=False)
        return (self.opening_of(number), True) if kind == "run" else (number, False)

    def _resolve(self, name: str, *, runs_first: bool) -> tuple[str, int]:
        digits = name.removeprefix("request:")
        number = int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 18 else None
        request = self.ledger.value("SELECT id FROM requests WHERE id = ?", number)
        run = self.ledger.value("SELECT id FROM runs WHERE name IN (?, ?)", name, name.removeprefix("run:"))
        if run and request and not runs_first:
            raise ServedError(f"{name} is both a request and a run. Write request:{name} or run:{name}.")
        if (
            not run
            and (uses := Selection(run=name.removeprefix("run:")).runs(self.ledger))
            and (runs_first or not request)
        ):
            names = ", ".join(self.ledger.value("SELECT name FROM runs WHERE id = ?", use) for use in uses[-5:])
            raise ServedError(f"{len(uses)} runs have the tag run={name}. Name one; the latest are {names}.")
        if not run and not request:
            raise ServedError(f"there is no request or run {name!r}. `served runs` lists the runs.")
        return ("run", run) if run else ("request", request)

    def opening_of(self, run: int) -> int:
        sql = "SELECT id FROM requests WHERE run = ? ORDER BY opens DESC, kind = 'side', id LIMIT 1"
        return int(self.ledger.value(sql, run))

    def request(self, number: int) -> Json:
        ledger = self.ledger
        row = ledger.row(
            "SELECT requests.*, name FROM requests JOIN runs ON runs.id = run WHERE requests.id = ?", number
        )
        arrival, ending = facts.get(ledger, Arrival, number), facts.find(ledger, Ending, number)
        ended: Json = asdict(ending) if ending else {}
        condition: Condition = self.condition(ending.launch) if ending and ending.launch else Condition()
        changes = ended.get("sampler_changes")
        return {
            "id": number,
            "time": iso_time(arrival.time),
            "run": row["name"],
            "client": row["client"],
            "model": arrival.model,
            "model_asked": arrival.model_asked,
            "api": arrival.api,
            "kind": row["kind"],
            **{key: ended.get(key) for key in ("outcome", "status", "error")},
            "source": arrival.source,
            "tags": arrival.tags,
            **(asdict(ending.counts) if ending else dict.fromkeys(COUNTS)),
            "cache_source": ended.get("cache_source"),
            "cache_miss": json.loads(row["miss"]) if row["miss"] else None,
            **{key: ended.get(key) for key in _TIMES},
            "weights_sha256": condition.weights_sha256,
            "engine_build": condition.engine_build,
            "sampler": condition.sampler | changes if condition.sampler and changes is not None else None,
            "sampler_overrides": None if arrival.imported else arrival.sampler_overrides,
            "output_limit": arrival.output_limit,
            "stream": None if arrival.imported else arrival.stream,
            "tool_calls": [name for _, name in ended.get("calls", ())],
            "repairs": list(arrival.repairs),
            "not_shown": [*arrival.not_shown, *ended.get("not_shown", ())],
            **{key: ended.get(key) for key in ("model_answered", "swapped_out", "launch")},
            "evidence": row["evidence"],
            "body_sha256": arrival.body_sha256,
            "body_bytes": arrival.body_bytes,
        }

    def detail(self, number: int) -> Json:
        view, parts, reading = (
            self.request(number),
            stored_parts(self.ledger, number),
            stored_reading(self.ledger, number),
        )
        fields = ("kind", "name", "tokens", "estimated", "server", "path", "origin")
        return view | {
            "client_version": reading and reading.identity.version,
            "directory": reading and reading.identity.directory,
            "condition": msgspec.to_builtins(self.condition(view["launch"])) if view["launch"] else None,
            "preamble_tokens": preamble_tokens(parts) if parts else None,
            "parts": [{field: getattr(part, field) for field in fields} for part in parts],
        }

    def show(self, name: str) -> Json:
        """A request in full. For a run: its first request, with the run's summary."""
        number, is_run = self.request_named(name)
        return self.detail(number) | {"summary": self.run(self.run_named(name)) if is_run else None}

    def selected_requests(self, selection: Selection, limit: int | None) -> list[Json]:
        return [self.request(number) for number in selection.requests(self.ledger, limit)]

    def selected_runs(self, selection: Selection, limit: int | None) -> list[Json]:
        return [self.run(number) for number in selection.runs(self.ledger, limit)]

    def requests_of(self, run: int) -> list[Json]:
        return [
            self.request(n) for n in self.ledger.column("SELECT id FROM requests WHERE run = ? ORDER BY time, id", run)
        ]

    def run(self, run: int, requests: list[Json] | None = None) -> Json:
        requests, opening = requests or self.requests_of(run), self.opening_of(run)
        first, parts = next(r for r in requests if r["id"] == opening), stored_parts(self.ledger, opening)
        opens = bool(parts and self.ledger.value("SELECT opens FROM requests WHERE id = ?", opening))
        worked = [r for r in requests if was_processed(r["api"], r["outcome"])]
        sums = {key: _total(r[key] for r in worked) for key in COUNTS}
        cacheable = _total(r["prompt_tokens"] for r in worked if r["cached_tokens"] is not None)
        by_kind: Counter[str] = Counter()
        for request in worked:
            by_kind[request["kind"]] += (request["prompt_tokens"] or 0) + (request["output_tokens"] or 0)
        own_tokens = by_kind.total() - by_kind["subagent"]
        called = Counter(name for request in requests for name in request["tool_calls"])
        carriers = sum(request["kind"] in ("first", "turn", "retry", "unknown") for request in worked)
        return {
            "id": first["run"],
            "time": requests[0]["time"],
            **{key: first[key] for key in ("client", "model", "source", "tags")},
            "first_request": opening if opens or first["kind"] == "first" else None,
            "first_request_tokens": first["prompt_tokens"] if opens or first["kind"] == "first" else None,
            "preamble_tokens": preamble_tokens(parts) if opens else None,
            "preamble_digest": preamble_digest(parts) if opens else None,
            "estimated": any(part.estimated for part in parts),
            "requests": len(requests),
            "kinds": dict(Counter(request["kind"] for request in requests)),
            "outcomes": dict(Counter(request["outcome"] or "in flight" for request in requests)),
            **sums,
            "uncounted_requests": sum(r["prompt_tokens"] is None or (r["outcome"] != "ok") for r in worked),
            "tokens_by_kind": dict(by_kind) if sums["prompt_tokens"] is not None else None,
            "cache_hit_rate": round(sums["cached_tokens"] / cacheable, 4) if cacheable else None,
            "cache_misses": [r["cache_miss"] | {"request": r["id"]} for r in requests if r["cache_miss"]],
            "subagent_multiplier": round(by_kind.total() / own_tokens, 2) if own_tokens else None,
            "compactions": sum(request["kind"] == "compaction" for request in requests),
            "tool_calls": called.total(),
            "unused_tools": [
                {"name": part.name, "tokens": part.tokens, "run_tokens": part.tokens * carriers}
                for part in parts
                if part.kind == "tool" and part.name not in called
            ],
            "swaps": sum(request["swapped_out"] is not None for request in requests),
        }

    def diff(self, old: int, new: int) -> Json:
        before, after = stored_parts(self.ledger, old), stored_parts(self.ledger, new)
        for number, parts in ((old, before), (new, after)):
            if not parts:
                raise ServedError(f"request {number} has no parts: it is in flight, was imported, or had no prompt.")
        texts = [self._texts(old), self._texts(new)]
        changes = []
        for change in changes_between(
            *(items_of(p for p in parts if p.kind != "template") for parts in (before, after))
        ):
            sides = [None if side is None else side.get((change.kind, change.key), "") for side in texts]
            lines = None if sides[0] is None or sides[1] is None else text_diff(sides[0], sides[1])
            changes.append(
                {key: getattr(change, key) for key in ("change", "kind", "name", "tokens")} | {"diff": lines}
            )
        sizes = [sum(part.tokens for part in parts) for parts in (before, after)]
        return {"old": old, "new": new, "old_tokens": sizes[0], "new_tokens": sizes[1], "changes": changes}

    def _texts(self, request: int) -> dict[tuple[str, str], str] | None:
        if (sections := sections_of(self.ledger, request)) is None:
            return None
        texts: dict[tuple[str, str], str] = {}
        for part, section in zip(stored_parts(self.ledger, request), sections, strict=False):
            text = (
                json.dumps(json.loads(section.text), indent=1, ensure_ascii=False)
                if _is_schema(section)
                else section.text
            )
            texts[key_of(part)] = texts.get(key_of(part), "") + text
        return texts


def _is_schema(section: Any) -> bool:
    return bool(section.kind == "tool" and section.text.startswith("{"))


def _total(values: Any) -> Any:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
