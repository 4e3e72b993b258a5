"""Printing. Text that a client sent passes through `printable`, so it cannot steer the terminal."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click

from served.logs import printable


def say(text: str = "", **style: Any) -> None:
    click.echo(click.style(printable(text), **style) if any(style.values()) else printable(text))


def print_json(value: Any) -> None:
    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def _cell(value: Any) -> Any:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | tuple) else value
    if not isinstance(text, str):
        return text
    return ("'" if text.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(text)  # or it is a formula


def print_csv(rows: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout)
    for index, row in enumerate(rows):
        writer.writerows(map(_cell, cells) for cells in ((row, row.values()) if index == 0 else (row.values(),)))


def print_exactly(data: bytes) -> None:
    """Byte for byte to a file or pipe. On a terminal, control characters are spelled out."""
    click.echo(printable(data.decode(errors="replace")) if sys.stdout.isatty() else data, nl=sys.stdout.isatty())


def duration(value: float | None) -> str:
    if value is None or value < 100:
        return "-" if value is None else f"{value:.1f} s"
    return f"{value / 60:.1f} min" if value < 6000 else f"{value / 3600:,.1f} h"


def number(value: float | None, estimated: bool = False) -> str:
    return "-" if value is None else f"{'~' * estimated}{value:,}"


def seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f} s"


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def local_time(iso: str) -> str:
    return datetime.fromisoformat(iso).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in values.items())


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A heading that starts with > is aligned right. Nothing is cut or wrapped, so the output can be searched."""
    cells = [[heading.lstrip(">") for heading in headings]]
    cells += [["-" if cell is None else printable(" ".join(str(cell).split())) for cell in row] for row in rows]
    widths = [min(100, max(map(len, column))) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if heading.startswith(">") else cell.ljust(width)
            for heading, cell, width in zip(headings, row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]
    click.secho(lines[0], bold=True)
    if lines[1:]:
        click.echo("\n".join(lines[1:]))


def fields(rows: Iterable[tuple[str, Any]]) -> None:
    for label, value in rows:
        if value:
            say(f"  {label:<13} {' '.join(str(value).split())}")
