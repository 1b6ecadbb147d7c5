"""Checks of the files that the agent left: text, tables and JSON."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .answers import NUMBER, stated_answer
from .attempt import Attempt

Cell = str | float


def file(attempt: Attempt, *, path: str, expected: str | None = None, pattern: str = "") -> bool:
    text = (attempt.text(path) or "").strip()
    return bool(re.search(pattern, text, re.MULTILINE)) and (
        bool(text) if expected is None else text == expected.strip()
    )


def table(attempt: Attempt, *, path: str, expected: str, tolerance: float = 0.0, ordered: bool = False) -> bool:
    """The table has the expected rows under the expected columns. Other columns may stand among them."""
    names, *wanted = _rows(expected)
    try:
        header, *rows = _rows(attempt.text(path) or "")
        given = [[row[header.index(name)] for name in names] for row in rows]
    except (ValueError, IndexError, csv.Error):
        return False
    if ordered or len(given) != len(wanted):
        return _same(given, wanted, tolerance)
    unmatched = defaultdict(list)
    for row in sorted(given, key=_order, reverse=True):
        unmatched[_order(row)[0]].append(row)
    for row in sorted(wanted, key=_order):
        # Both sides are sorted, so the match is nearly always the last; within the tolerance, orders can differ.
        rivals = unmatched[_order(row)[0]]
        at = next((at for at in reversed(range(len(rivals))) if _same(rivals[at], row, tolerance)), None)
        if at is None:
            return False
        del rivals[at]
    return True


def json_value(attempt: Attempt, *, expected: Any, path: str | None = None, tolerance: float = 0.0) -> bool:
    """The file, or else the answer, is JSON with the expected values. Objects may have more keys."""
    text = attempt.text(path) if path else re.sub(r"\A```\w*|```\Z", "", stated_answer(attempt.reply))
    try:
        return _same(json.loads(text or ""), expected, tolerance)
    except (ValueError, RecursionError, OverflowError):
        return False


def _rows(text: str) -> list[list[Cell]]:
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    header, *rows = (row for row in csv.reader(io.StringIO(text), delimiter=separator) if any(map(str.strip, row)))
    return [[name.strip().casefold() for name in header], *([_cell(cell, separator) for cell in row] for row in rows)]


def _cell(text: str, separator: str) -> Cell:
    number = (text := text.strip()).replace(",", "." if separator == ";" else "")
    is_number = NUMBER.fullmatch(number if separator == ";" else text) and not re.match(r"0\d", text)  # 007 is a name
    return float(number) if is_number else text


def _order(row: Sequence[Cell]) -> tuple[tuple[str, ...], list[float]]:
    return tuple(c if isinstance(c, str) else "" for c in row), [c for c in row if isinstance(c, float)]


def _same(given: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(expected, dict):
        return isinstance(given, dict) and all(
            k in given and _same(given[k], v, tolerance) for k, v in expected.items()
        )
    if isinstance(expected, list):
        alike = isinstance(given, list) and len(given) == len(expected)
        return alike and all(_same(a, b, tolerance) for a, b in zip(given, expected, strict=True))
    if {type(given), type(expected)} <= {int, float}:
        return bool(abs(given - expected) <= tolerance * (1 + 1e-9))
    return type(given) is type(expected) and given == expected
