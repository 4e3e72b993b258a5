"""What `served tune` replays: turns from all through a model's recorded runs, and what their batch adds up to."""

import functools
import itertools
import math
from typing import NamedTuple

import msgspec

from served.ledger import bodies, facts, requests
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.records import Json
from served.reports.totals import totals_of
from served.runs.summary import sums_of
from served.warm.prompt_key import prompt_key_of
from served.wire import APIS, body

TURNS, _RUNS, _BUILT_IN_TOKENS = 8, 50, 192


class Turn(NamedTuple):
    request: Json  # as Chat Completions
    output_tokens: int


class Workload(NamedTuple):
    name: str
    turns: list[Turn]
    trials_at_once: int
    computed_tokens: int
    output_tokens: int
    agent_seconds: float = 0


def trials_at_once(spans: list[tuple[float, float]]) -> int:
    """How many runs were open at the median moment of work."""
    edges = sorted((time, step) for start, end in spans for time, step in ((start, 1), (end, -1)))
    seconds, open_now = dict[int, float](), 0
    for (time, step), (following, _) in itertools.pairwise(edges):
        open_now += step
        seconds[open_now] = seconds.get(open_now, 0) + (following - time) * open_now
    half, totals = sum(seconds.values()) / 2, itertools.accumulate(seconds[count] for count in sorted(seconds))
    return max(1, next((count for count, total in zip(sorted(seconds), totals, strict=True) if total >= half), 1))


def recorded_workload(ledger: Ledger, model: str, context: int) -> Workload | None:
    """None if there are too few turns to judge by."""
    runs = [requests.records_of(ledger, run) for run in Selection(model=model).runs(ledger, _RUNS)]
    usable = [
        (record, counts.output_tokens)
        for record in itertools.chain(*runs)
        if record.ending and record.ending.outcome == "ok" and record.request.kind in ("first", "turn", "subagent")
        if (counts := record.ending.counts).output_tokens and APIS[record.arrival.api].count_path
        if (counts.prompt_tokens or context) + counts.output_tokens < context
    ]
    usable.sort(key=lambda each: (each[0].ending and each[0].ending.counts.prompt_tokens) or 0)
    turns, step = [], max(1, len(usable) / TURNS)
    for record, output_tokens in (usable[math.floor(step * (n + 0.5))] for n in range(min(TURNS, len(usable)))):
        if raw := bodies.load(ledger, record.request.id):
            api = APIS[record.arrival.api]
            sent = api.repair(body.decode(raw)[0]).body
            key = prompt_key_of(api.conversation(sent), api.template_options(sent))
            turns.append(Turn(msgspec.json.decode(key.as_request()), output_tokens))
    if len(turns) < 3:
        return None
    totals = totals_of(sums_of(records, functools.partial(facts.launch, ledger)) for records in runs)
    spans = [(run[0].arrival.time, max((r.ending or r.arrival).time for r in run)) for run in runs]
    return Workload(
        f"{len(turns)} turns of {len(runs)} recorded runs",
        turns,
        trials_at_once(spans),
        (totals.prompt_tokens or 0) - (totals.cached_tokens or 0),
        totals.output_tokens or 0,
        totals.agent_seconds or 0,
    )


def built_in_workload(context: int) -> Workload:
    """Edits that mostly copy their input, as an agent's do, and requests for new text."""
    tasks = {
        "parcel": "Rewrite this with type annotations.",
        "invoice": "Write a test for each function.",
        "sensor": "Explain how to restructure this.",
        "ticket": "Add a docstring to each function.",
        "track": "Translate this to Go.",
        "module": "Rename every function to camel case.",
        "basket": "List the ways in which this can fail.",
        "recipe": "Replace these functions with one class.",
    }
    fields = ("width", "height", "depth", "weight", "price", "count", "colour", "owner")
    turns, characters = [], 0
    for noun, task in tasks.items():
        functions = [
            f"def {noun}_{field}_{n}({noun}):\n    if {noun}.{field} is None:\n"
            f"        raise ValueError('no {field}')\n    return {noun}.{field} * {n}\n\n"
            for n in range(6)
            for field in fields
        ]
        source = "".join(functions[: max(1, context // 100)])
        characters += len(source)
        turns.append(Turn({"messages": [{"role": "user", "content": f"{task}\n\n{source}"}]}, _BUILT_IN_TOKENS))
    return Workload("built in", turns, 4, characters // 3, len(turns) * _BUILT_IN_TOKENS)
