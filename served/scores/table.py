"""Reads a CSV of runs and rewards, as a script writes it or a spreadsheet saves it."""

import csv
import io
import re
from pathlib import Path

from served.errors import NotFoundError, ServedError
from served.ledger import runs
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.records import Score
from served.scores.recording import Result, checked

MAX_BYTES = 64 << 20
_COLUMNS, _WORDS = ("run", "reward", "task"), {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d{1,3})?) ?(%?)", re.ASCII)
_SUMS = re.compile(r"(?i)(?:grand |sub)?totals?|sum|mean|average")


def read_reward(text: str) -> float:
    text = " ".join(text.lower().replace("\N{MINUS SIGN}", "-").split())
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise ServedError(f"the comma in the reward {text!r} could mark decimals or thousands. Write a point, or none.")
    if match := _NUMBER.fullmatch(text):
        return float(match[1].replace(",", ".")) / (100 if match[2] else 1)
    if text not in _WORDS:
        raise ServedError(f"the reward {text[:40]!r} is not a number. Write one such as 1, 0 or 0.5.")
    return _WORDS[text]


def _rows(file: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, and each row below it with its line. The separator is the one that makes a header."""
    if file.stat().st_size > MAX_BYTES:
        raise ServedError(f"{file} is over {MAX_BYTES >> 20} MB, which no table of rewards is.")
    try:
        text = file.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
            for index, (_, row) in enumerate(rows):
                if {"run", "reward"} <= set(header := [cell.lower() for cell in row]):
                    return header, rows[index + 1 :]
    except UnicodeDecodeError:
        raise ServedError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise ServedError(f"{file} is not a CSV: {error}.") from None
    raise ServedError(f"{file} has no header row with the columns `run` and `reward`.")


def read_table(ledger: Ledger, file: Path, tags: dict[str, str], now: float) -> list[Result]:
    (header, rows), found = _rows(file), dict[str, tuple[int, Result]]()
    if twice := [name for name in _COLUMNS if header.count(name) > 1]:
        raise ServedError(f"{file} has two columns named `{twice[0]}`.")
    for line, row in rows:
        if not any(row) or [cell.lower() for cell in row] == header:
            continue
        try:
            result = _result(ledger, header, row, now)
            earlier, same = found.setdefault(str(result.run or result.score.trial), (line, result))
            if same.score != result.score:
                raise ServedError(f"row {earlier} gives this run another reward or task.")
        except ServedError as error:
            raise ServedError(f"{file}, row {line}: {error} Nothing was imported.") from None
    if not found:
        raise ServedError(f"{file} has no row below its header.")
    results = [result for _, result in found.values()]
    if not tags and not any(result.run for result in results):
        raise NotFoundError(f"no row of {file} names a run. If none of these trials reached served, give --tag.")
    return results


def _result(ledger: Ledger, header: list[str], row: list[str], now: float) -> Result:
    if any(row[len(header) :]):
        raise ServedError("it has more cells than the header. A decimal comma needs quotes around its cell.")
    name, reward, task = (dict(zip(header, row, strict=False)).get(column, "") for column in _COLUMNS)
    if not name:
        raise ServedError("it names no run.")
    run = runs.named(ledger, name) or runs.named(ledger, name.removeprefix("'"))  # as `export` guards a formula
    if not run and len(uses := runs.linked(ledger, runs.session_key(name), 2) or Selection(run=name).runs(ledger)) > 1:
        raise ServedError(f"several runs have the name {name!r}. Name one, such as {runs.name_of(ledger, uses[0])}.")
    if not run and not uses and _SUMS.fullmatch(name):
        raise ServedError(f"{name!r} looks like a sum of the other rows, and is no run.")
    run = run or next(iter(uses), None)
    trial_id = None if run and run > 0 else f"table {name}"
    score = Score(time=now, reward=read_reward(reward), task=task or None, trial=trial_id and name, trial_id=trial_id)
    return Result(checked(score), run)
