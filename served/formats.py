"""How figures are written, in the terminal and on the page. A figure that is not known is a dash."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any


def duration(value: float | None) -> str:
    if value is None or value < 100:
        return "-" if value is None else f"{value:.1f} s"
    return f"{value / 60:.1f} min" if value < 6000 else f"{value / 3600:,.1f} h"


def number(value: float | None, estimated: bool = False) -> str:
    return "-" if value is None else f"{'~' * estimated}{value:,}"


def signed(value: float | None) -> str:
    return "-" if value is None else f"{value:+,}"


def seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f} s"


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def gigabytes(value: float | None) -> str:
    return "-" if value is None else f"{value / 1e9:,.2f} GB"


def local_time(time: str | float) -> str:
    """Alarms are worded and selections are read in the box's zone."""
    moment = datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time)
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in values.items())


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "-"


def several(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
