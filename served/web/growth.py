"""The prompt growth chart: its data from the ledger, and its geometry. A template draws it as SVG."""

import math
from collections import defaultdict

from served.alarms.observation import History
from served.alarms.references import pinned_tokens
from served.ledger import alarms, references, requests, runs
from served.ledger.references import SHARED, Series
from served.ledger.store import Ledger
from served.prompt.parts import preamble_tokens
from served.records import Json, iso_time

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 960, 250, 56, 24, 34, 28
_FIRST_REQUESTS, _SERIES, _LABELS = 400, 12, 4


def charts(ledger: Ledger) -> list[Json]:
    """One for each of the series that ran most lately."""
    history = History(ledger)
    by_series: defaultdict[Series, list[Json]] = defaultdict(list)
    for request in requests.latest_firsts(ledger, _FIRST_REQUESTS):
        seen = history.observe(request.id)
        if (seen.series in by_series or len(by_series) < _SERIES) and seen.parts:
            point = {
                "request": request.id,
                "time": iso_time(request.time),
                "tokens": preamble_tokens(seen.parts),
                "change": references.step_at(ledger, request.id),
                "run": runs.name_of(ledger, request.run),
                "alarm": any(alarm.rule == "jump" for alarm in alarms.raised_by(ledger, request.id)),
            }
            by_series[seen.series].insert(0, point)

    def reference_tokens(series: Series) -> int | None:
        reference = references.find(ledger, series, SHARED)
        return pinned_tokens(history.observe(reference.request), reference) if reference else None

    return [_chart(series, points, reference_tokens(series)) for series, points in by_series.items()]


def _chart(series: Series, points: list[Json], reference: int | None) -> Json:
    highest = max(reference or 0, *(point["tokens"] for point in points), 4)
    magnitude = 10 ** math.floor(math.log10(highest / 4))
    step = next(n * magnitude for n in (1, 2, 5, 10) if n * magnitude * 4 >= highest)
    ceiling: int = math.ceil(highest / step) * step

    def y(tokens: float) -> float:
        return round(HEIGHT - BOTTOM - tokens / ceiling * (HEIGHT - TOP - BOTTOM), 1)

    spacing = (WIDTH - LEFT - RIGHT) / len(points)
    for index, point in enumerate(points):
        point |= {"x": round(LEFT + (index + 0.5) * spacing, 1), "y": y(point["tokens"]), "label": None}
        point["step"] = point["tokens"] - points[index - 1]["tokens"] if index else 0
    labelled: list[float] = []
    for point in sorted((p for p in points if p["change"]), key=lambda p: -abs(p["step"])):
        if len(labelled) < _LABELS and all(abs(point["x"] - x) > 70 for x in labelled):
            point["label"] = f"{point['step']:+,}"
            labelled.append(point["x"])
    path = " ".join(f"{round(p['x'] + side * spacing / 2, 1)},{p['y']}" for p in points for side in (-1, 1))
    return {
        "series": series,
        "points": points,
        "path": path,
        "ticks": [(y(tokens), tokens) for tokens in range(0, ceiling + 1, step)],
        "reference": reference and {"y": y(reference), "tokens": reference},
    }
