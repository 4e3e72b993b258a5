"""The prompt growth chart: its data from the ledger, and its geometry. A template draws it as SVG."""

import math
from collections import defaultdict

from served.audit.alarms import Series
from served.audit.reading import stored_parts
from served.audit.references import References
from served.audit.views import Views
from served.config.schema import AlarmConfig
from served.ledger import facts
from served.prompt.parts import preamble_tokens
from served.records import Arrival, Json, iso_time

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 960, 250, 56, 24, 34, 28
_OPENINGS, _SERIES, _LABELS = 400, 12, 4


def charts(views: Views) -> list[Json]:
    """One for each of the series that ran most lately."""
    ledger, references = views.ledger, References(views.ledger, AlarmConfig())
    by_series: defaultdict[Series, list[Json]] = defaultdict(list)
    sql = "SELECT id, client, run FROM requests WHERE opens AND model IS NOT NULL ORDER BY id DESC LIMIT ?"
    for request, client, run in ledger.run(sql, _OPENINGS).fetchall():
        arrival = facts.get(ledger, Arrival, request)
        series = Series(client, arrival.tags.get("profile", ""), arrival.model or "")
        if (series in by_series or len(by_series) < _SERIES) and (parts := stored_parts(ledger, request)):
            change = ledger.row("SELECT previous, summary FROM changes WHERE request = ?", request)
            point = {
                "request": request,
                "time": iso_time(arrival.time),
                "tokens": preamble_tokens(parts),
                "change": change,
            }
            point["run"] = ledger.value("SELECT name FROM runs WHERE id = ?", run)
            point["alarm"] = ledger.value("SELECT id FROM alarms WHERE request = ? AND rule = 'jump'", request)
            by_series[series].insert(0, point)
    return [_chart(series, points, references.tokens_of(series)) for series, points in by_series.items()]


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
