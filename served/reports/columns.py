"""The columns of every table, for the terminal and the page alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from served.formats import counted, duration, gigabytes, local_time, number, pairs, percent, seconds, signed
from served.records import CUT_OFF
from served.reports.statistics import Rate


@dataclass(frozen=True)
class Column:
    heading: str
    source: str | Callable[[Any], Any]  # a row's attribute, or a function of the row
    style: Callable[[Any], str] = str
    kind: Literal["words", "word", "figure"] = "words"  # only the first may be wrapped
    optional: bool = False  # left out where no row has anything in it

    @property
    def is_figure(self) -> bool:
        return self.kind == "figure"

    def value(self, row: Any) -> Any:
        return getattr(row, self.source) if isinstance(self.source, str) else self.source(row)

    def text(self, row: Any) -> str:
        return "-" if (value := self.value(row)) is None else self.style(value)

    def has_something(self, rows: Sequence[Any]) -> bool:
        return not self.optional or any(map(self.value, rows))

    def sorted(self, rows: Sequence[Any], *, descending: bool) -> list[Any]:
        """What is not known comes last either way."""

        def key(row: Any) -> Any:
            value = self.value(row)
            return value.value if isinstance(value, Rate) else value if self.is_figure else self.text(row)

        known = sorted((row for row in rows if self.value(row) is not None), key=key, reverse=descending)
        return known + [row for row in rows if self.value(row) is None]


def _figure(heading: str, source: Any, style: Callable[[Any], str] = number, *, optional: bool = False) -> Column:
    return Column(heading, source, style, "figure", optional)


def _word(heading: str, source: Any = None, style: Callable[[Any], str] = str, *, optional: bool = False) -> Column:
    return Column(heading, source or heading, style, "word", optional)


def rate_text(rate: Rate) -> str:
    style = "{:.3g}" if rate.low < 0 or rate.high > 1 else "{:.1%}"
    return f"{style} ({style} to {style})".format(rate.value, rate.low, rate.high)


def drafts(view: Any) -> str | None:
    return f"{view.draft_accepted:,}/{view.draft_tokens:,}" if view.draft_tokens else None


def keys_of(groups: Sequence[Any]) -> list[Column]:
    """What a report's rows are grouped by."""
    return [Column(key, lambda row, key=key: row.group[key]) for key in groups[0].group]  # type: ignore[misc]


class _Estimate(int):
    def __format__(self, specification: str) -> str:
        return f"~{int(self):{specification}}"


def _preamble(run: Any) -> int | None:
    return _Estimate(run.preamble_tokens) if run.estimated and run.preamble_tokens else run.preamble_tokens


def _model_problem(model: Any) -> str:
    cannot = model.template_cannot or ()
    rest = " and more; see `served doctor`" * (len(cannot) > 3)
    return model.error or (f"its template cannot show {', '.join(cannot[:3])}{rest}" if cannot else "")


_WHO = (Column("client", "client"), Column("model", "model"))
_WALL = _figure("wall", "wall_seconds", duration)
_CUT_OFF = _figure("cut off", "cut_off")
_PROMPT, _OUTPUT = _figure("prompt", "prompt_tokens"), _figure("output", "output_tokens")
_COUNTS = (_PROMPT, _figure("cached", "cache_hit_rate", percent), _OUTPUT)

REQUESTS = (
    _figure("id", "id", str),
    _word("time", style=local_time),
    Column("run", "run"),
    *_WHO,
    _word("kind"),
    _word("outcome", lambda r: r.stop_reason if r.stop_reason in CUT_OFF else r.outcome or "in flight"),
    _PROMPT,
    _figure("cached", "cached_tokens"),
    _OUTPUT,
    _figure("drafts", drafts, str),
    _figure("first token", "first_token_seconds", seconds),
)
RUNS = (
    Column("run", "id"),
    _word("verdict", style=lambda word: word.replace("_", " ")),
    _word("ending"),
    _figure("reward", "reward", "{:g}".format),
    _word("started", "time", local_time),
    *_WHO,
    _figure("preamble", _preamble),
    _figure("requests", "requests"),
    _WALL,
    _CUT_OFF,
    *_COUNTS,
    Column("tags", lambda run: {key: value for key, value in run.tags.items() if key != "run"}, pairs),
)
RESULTS = (
    _figure("pass rate (95%)", "pass_rate", rate_text),
    _figure("tasks", lambda group: group.pass_rate and group.pass_rate.tasks),
    _figure("trials", lambda group: group.pass_rate and group.pass_rate.trials),
    _figure("clean pass rate (95%)", "clean_pass_rate", rate_text),
    _figure("clean trials", lambda group: group.clean_pass_rate and group.clean_pass_rate.trials),
)
ENDINGS = (Column("endings", "endings", counted), Column("marks", "marks", counted))
VERDICTS = (
    _figure("runs", "runs"),
    _figure("clean", "clean"),
    _figure("tainted", "tainted"),
    _figure("not checked", "not_checked"),
    _figure("void", "void", optional=True),
)
TIMES = (
    _WALL,
    *(
        _figure(phase, f"{phase}_seconds", duration, optional=phase == "unsplit")
        for phase in ("queue", "load", "prefill", "decode", "unsplit", "agent")
    ),
)
TOKENS = (
    *_COUNTS,
    _figure("reasoning", "reasoning_tokens"),
    _figure("tokens/s", "decode_tokens_per_second"),
    _figure("drafts accepted", "draft_acceptance", percent),
    _CUT_OFF,
    _figure("compactions", "compactions"),
    _figure("GPU Wh", "energy_joules", lambda joules: f"{joules / 3600:,.1f}", optional=True),
)
FOR_A_POST = (
    *RESULTS,
    ENDINGS[0],
    _figure("output tokens", "output_tokens"),
    _figure("wall time", "wall_seconds", duration),
)
MODELS = (
    Column("model", "name"),
    _word("state"),
    _word("weights", "weights_sha256", lambda digest: digest[:12]),
    _figure("context", "context"),
    _word("MTP", "mtp", lambda is_on: "on" if is_on else "off"),
    _word("device"),
    _figure("memory", "memory_bytes", gigabytes),
    _figure("GPU memory", "gpu_memory_bytes", gigabytes),
    _figure(
        "slots in use",
        lambda m: m.condition and m.condition.slots and f"{m.running} of {m.condition.slots}",
        str,
        optional=True,
    ),
    _figure("queued", "queued", optional=True),
    Column("problem", _model_problem, optional=True),
)
AT_WORK = (
    Column("run", "run"),
    Column("task", "task", optional=True),
    Column("model", "model"),
    _figure("turn", "turn"),
    _figure("context used", "tokens"),
    _figure("of it", lambda run: run.tokens and run.context and run.tokens / run.context, percent, optional=True),
    _figure("time", "seconds", duration),
    Column("now", "doing"),
    _figure("for", "doing_seconds", duration),
)
SERIES = (
    Column("series", "name"),
    Column("firing", "firing", ", ".join, optional=True),
    Column("latest run", "run"),
    Column("its first request", "failure", optional=True),
    _word("started", "time", local_time),
    _figure("preamble", "preamble_tokens"),
    _figure("against the reference", "growth", signed),
)
BATCHES = (Column("batch", "name"), _word("began", style=local_time), _word("last heard from", "last", local_time))
FLIPS = (
    Column("task", "task"),
    _figure("A", "a", "{:.2g}".format),
    _figure("B", "b", "{:.2g}".format),
    _figure("change", lambda flip: flip.b - flip.a, "{:+.2g}".format),
)
