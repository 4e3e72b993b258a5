"""Printing. Text that a client sent passes through `printable`, so it cannot steer the terminal."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from served.logs import printable

if TYPE_CHECKING:
    from served.reports.columns import Column


def say(text: str = "", *, gap: bool = False, **style: Any) -> None:
    """One line, after an empty one if `gap`. A newline in it is spelled out, or a tag could forge a line."""
    line = printable(text).replace("\n", "\\n")
    click.echo("\n" * gap + (click.style(line, **style) if any(style.values()) else line))


def say_lines(text: str, indent: str = "", **style: Any) -> None:
    """For served's own words, and for a client's under an indent that none of served's lines has."""
    lines = printable(indent + text.replace("\n", f"\n{indent}"))
    click.echo(click.style(lines, **style) if any(style.values()) else lines)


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


def print_table(columns: Sequence["Column"], rows: Sequence[Any]) -> None:
    shown = [column for column in columns if column.has_something(rows)]
    table([">" * c.is_figure + c.heading for c in shown], ([column.text(row) for column in shown] for row in rows))


def fields(rows: Iterable[tuple[str, Any]]) -> None:
    for label, value in rows:
        if value:
            say(f"  {label:<13} {' '.join(str(value).split())}")
