"""The geometry of the growth chart, in percent of its frame. Only shapes are stretched to fit; labels are HTML."""

import math

from served.prompt.parts import PREAMBLE_KINDS
from served.records import Json
from served.reports.series import BESIDE, PROJECT, Growth

# What varies by itself is on top, so that the bands below it stay level while nothing leaks.
_BANDS = (*(kind for kind in PREAMBLE_KINDS if kind != "environment"), BESIDE, "environment", PROJECT)
_LAST_STEP, _LABEL_GAP = 3, 14


def layout(growth: Growth) -> Json:
    drawn = [point for point in growth.points if not point.failure]
    highest = max(growth.reference_tokens or 0, *(sum(point.tokens.values()) for point in drawn), 4) * 1.08
    magnitude = 10 ** math.floor(math.log10(highest / 4))
    step = next(n * magnitude for n in (1, 2, 5, 10) if n * magnitude * 5 >= highest)
    ceiling: int = math.ceil(highest / step) * step
    start, end = min(point.time for point in growth.points), max(point.time for point in growth.points)

    def x(time: float) -> float:
        return round((time - start) / ((end - start) or 1) * (100 - _LAST_STEP), 2)

    def y(tokens: float) -> float:
        return round(100 - 100 * tokens / ceiling, 2)

    drawn.sort(key=lambda point: point.time)
    edges = [*(x(point.time) for point in drawn), 100]
    bands, tops = list[Json](), [0] * len(drawn)
    for kind in _BANDS:
        if any(point.tokens.get(kind, 0) > 0 for point in drawn):
            tops = [top + max(0, point.tokens.get(kind, 0)) for top, point in zip(tops, drawn, strict=True)]
            steps = "".join(f"V{y(top)}H{edges[n + 1]}" for n, top in enumerate(tops))
            bands.append(
                {"kind": kind, "path": f"M{edges[0]},100{steps}V100Z", "latest": drawn[-1].tokens.get(kind, 0)}
            )
    marks, labelled = [], list[float]()
    for point in sorted(growth.points, key=lambda point: point.alarm_state != "firing"):
        if point.alarm or point.failure:
            own = sum(tokens for kind, tokens in point.tokens.items() if kind != PROJECT)
            mark = {"point": point, "x": x(point.time), "y": 100 if point.failure else y(own), "label": None}
            if point.alarm_growth is not None and all(abs(x(point.time) - at) > _LABEL_GAP for at in labelled):
                mark["label"] = f"{point.alarm_growth:+,}"
                labelled.append(x(point.time))
            marks.append(mark)
    return {
        "bands": bands[::-1],
        "marks": marks[::-1],
        "ticks": [(y(tokens), tokens) for tokens in range(0, ceiling + 1, step)],
        "reference": y(growth.reference_tokens) if growth.reference_tokens else None,
        "start": start,
        "end": end,
    }
