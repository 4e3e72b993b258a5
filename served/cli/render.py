"""Requests, runs and their differences, for a terminal."""

from served.cli.output import fields, say, table
from served.formats import local_time, number, pairs, percent, seconds
from served.records import Condition, Miss
from served.reports import columns
from served.reports.breakdown import breakdown
from served.reports.compare import Comparison, Value
from served.reports.detail import PartView, RequestDetail
from served.reports.diff import Diff
from served.reports.requests import RequestView
from served.reports.runs import RunView

_BAR_WIDTH = 24
_MAIN_SAMPLER_KEYS = ("temperature", "top_k", "top_p", "min_p")


def _miss(miss: Miss) -> str:
    where = f" changed in {miss.part}, near token {miss.at_token or 0:,}" if miss.part else ""
    return f"{miss.lost_tokens:,} tokens lost: {miss.cause}{where}"


def _tokens(view: RequestView | RunView) -> str:
    said = ", ".join(f"{number(getattr(view, f'{kind}_tokens'))} {kind}" for kind in ("prompt", "cached", "output"))
    said += f" ({view.reasoning_tokens:,} reasoning)" if view.reasoning_tokens else ""
    return said + (f", {columns.drafts(view)} drafts accepted" if view.draft_tokens else "")


def _summary(run: RunView) -> None:
    unused = run.unused_tools
    say(f"Run {run.id}", bold=True)
    fields(
        [
            ("verdict", f"{run.verdict.replace('_', ' ')}: {run.verdict_reason}"),
            ("task", run.task),
            ("reward", run.reward is not None and f"{run.reward:g}"),
            ("ending", run.ending),
            ("marks", pairs(run.marks)),
            ("requests", f"{run.requests} ({pairs(run.kinds)}; {pairs(run.outcomes)})"),
            ("tokens", _tokens(run)),
            ("not counted", run.uncounted_requests and f"{run.uncounted_requests} requests have no final counts"),
            ("cache hits", run.cache_hit_rate is not None and percent(run.cache_hit_rate)),
            *(("cache miss", f"request {miss.request}, {_miss(miss)}") for miss in run.cache_misses),
            ("time", ", ".join(f"{c.heading} {c.text(run)}" for c in columns.TIMES if c.value(run))),
            ("cut off", run.cut_off),
            ("tool calls", str(run.tool_calls)),
            ("never called", ", ".join(tool.name for tool in unused)),
            (
                "which cost",
                unused
                and "{:,} tokens a request, {:,} in the run".format(
                    *(sum(getattr(t, k) for t in unused) for k in ("tokens", "run_tokens"))
                ),
            ),
            ("sub-agents", "subagent" in run.kinds and f"{run.subagent_multiplier} times the run's own tokens"),
            ("swaps", run.swaps),
        ]
    )
    say()


def shown(view: RequestDetail) -> None:
    condition, sampler = view.condition or Condition(), view.sampler or {}
    if view.summary:
        _summary(view.summary)
    sources = (condition.sampler_sources or {}) | {
        key: "client" for key in sampler if sampler[key] != (condition.sampler or {}).get(key)
    }
    settings = (
        f"{k} {v} ({sources[k]})" for k, v in sampler.items() if k in _MAIN_SAMPLER_KEYS or sources[k] != "engine"
    )
    times = (
        f"{name} {seconds(getattr(view, key))}"
        for name, key in (
            ("queue", "queue_seconds"),
            ("first token", "first_token_seconds"),
            ("all", "duration_seconds"),
        )
    )
    say(f"Request {view.id}: {view.kind} of run {view.run}, {local_time(view.time)}", bold=True)
    fields(
        [
            ("client", f"{view.client} {view.client_version or ''} ({view.api})"),
            ("evidence", view.evidence),
            ("tags", pairs(view.tags)),
            (
                "model",
                f"{view.model}"
                + (f", asked for as {view.model_asked}" if view.model_asked not in (None, view.model) else ""),
            ),
            ("weights", view.weights_sha256),
            ("engine", view.engine_build and f"{view.engine_build} on {condition.device}, {condition.mtp_summary}"),
            ("outcome", f"{view.outcome or 'in flight'} {view.error or ''}"),
            ("tokens", _tokens(view)),
            ("reply", ", ".join(filter(None, (view.stop_reason, *view.marks, view.reply_id)))),
            ("cached from", view.cache_source),
            ("cache miss", view.cache_miss and _miss(view.cache_miss)),
            ("time", ", ".join(times)),
            ("sampler", ", ".join(settings)),
            (
                "client sent",
                pairs(
                    (view.sampler_overrides or {}) | ({"output limit": view.output_limit} if view.output_limit else {})
                ),
            ),
            ("settings", pairs(view.settings or {})),
            *(("repair", repair) for repair in view.repairs),
            *(("not shown", hidden) for hidden in view.not_shown),
        ]
    )
    if view.parts:
        say()
        parts(view.parts, condition.context)


def parts(found: list[PartView], context: int | None) -> None:
    rows = breakdown(found, context)
    total, widest = sum(row.tokens for row in rows), max(1, *(row.tokens for row in rows))
    estimated = any(row.estimated for row in rows)
    lines = [
        (
            *(row.kind, row.name + " (outside the project)" * row.outside, number(row.tokens, row.estimated)),
            *(percent(row.share), "#" * round(_BAR_WIDTH * row.tokens / widest)),
        )
        for row in rows
    ]
    lines.append(("total", "", number(total, estimated), percent(sum(row.share for row in rows)), ""))
    table(("kind", "part", ">tokens", f">of {context:,}" if context else ">of the prompt", ""), lines)
    if estimated:
        say("~ marks an estimate: served had no tokenizer for this model.")


def diff(found: Diff) -> None:
    old, new = found.old_tokens, found.new_tokens
    say(f"Request {found.old} to request {found.new}: {old:,} to {new:,} tokens ({new - old:+,})", bold=True)
    if not found.changes:
        return say("Apart from dates, directories and ids, they are the same.")
    table(
        ("change", "kind", "part", ">tokens"),
        ((c.change, c.kind, c.name, f"{c.tokens:+,}") for c in found.changes),
    )
    for change in found.changes:
        say(f"=== {change.kind} {change.name}", gap=True, bold=True)
        for line in ["(the text has been pruned)"] if change.diff is None else change.diff:
            say(line, fg={"+": "green", "-": "red"}.get(line[:1]))
    return None


def comparison(found: Comparison, a: str, b: str) -> None:
    def side(values: list[Value]) -> str:
        if len(values) == 1:
            return values[0].words
        return " | ".join(f"{value.words} ({len(value.runs)} from {value.runs[0]})" for value in values)

    differences, lines = found.differences, found.result_lines(a, b)
    for index, line in enumerate(lines):
        say("  " * bool(index) + line, bold=not index)
    for words, flips in (("Better", found.better), ("Worse", found.worse)):
        if flips:
            say(f"  {words} in {b}: {', '.join(flip.task for flip in flips)}.")
    if lines:
        say()
    if differences:
        headings = ("variable", f"A (runs: {found.a_runs})", f"B (runs: {found.b_runs})")
        table(headings, ((d.variable, side(d.a), side(d.b)) for d in differences))
    for difference in differences:
        for line in difference.changes:
            say(f"  {line}")
        if difference.parts:
            say(f"The model brings its {', '.join(difference.parts)}.")
        if difference.within:
            say(f"{difference.variable} varies within {' and '.join(difference.within)}.")
    for gap in found.not_checked:
        say(f"Run {gap.run} cannot be compared: {gap.reason}.")
    if found.tainted:
        say(f"Tainted, as `served check` explains: {', '.join(found.tainted)}.", fg="red")
    if found.unseen:
        say(f"Behind an upstream, served cannot see: {', '.join(found.unseen)}.")
    say(found.conclusion)
