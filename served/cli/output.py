"""Printing. Text that a client sent passes through `printable`, so it cannot steer the terminal."""

import json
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
