"""Rows from JSON Lines, JSON, CSV and Parquet, with every cell as it was written."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rinr_core.errors import BadInput
from rinr_core.files import clean_text, json_lines, read_text, text_file

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
SEPARATORS = ",;\t|"
HEADER_WITHIN = 30  # rows, which leaves room for a title and notes above it
HEADER_CHARS = 2**20
MAX_CELL_CHARS = 2**31 - 1  # the most that the csv module takes everywhere
AS_WRITTEN: dict[str, Any] = {"parse_int": str, "parse_float": str}


class Row(NamedTuple):
    place: str
    cells: dict[str, Any]  # by column_name()

    def text(self, column: str) -> str:
        cell = self.cells.get(column)
        return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else clean_text(str(cell)).strip()


def column_name(name: object) -> str:
    return "_".join(str(name).casefold().split())


def read_rows(path: Path, is_header: Callable[[Sequence[str]], bool]) -> list[Row]:
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return [_row(path, f"line {line}", value) for line, value in json_lines(path, **AS_WRITTEN)]
        case ".json":
            return [_row(path, f"item {number}", value) for number, value in enumerate(_json_list(path), 1)]
        case ".parquet":
            return [_row(path, f"row {number}", value) for number, value in enumerate(_parquet(path), 1)]
        case ".csv" | ".tsv":
            return list(read_delimited(path, is_header))
    raise BadInput(f"{path}: rinr reads tables that end in {', '.join(SUFFIXES)}.")


def _row(path: Path, place: str, value: object) -> Row:
    if not isinstance(value, dict):
        raise BadInput(f"{path}, {place}: expected an object with named fields.")
    return Row(place, {column_name(name): cell for name, cell in value.items()})


def _json_list(path: Path) -> list[object]:
    try:
        values = json.loads(read_text(path), **AS_WRITTEN)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not JSON ({error}). If each line is an object, name the file .jsonl.") from error
    if not isinstance(values, list):
        raise BadInput(f"{path}: expected a list of objects.")
    return values


def _parquet(path: Path) -> list[object]:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path)
        # Arrow writes a float32 as 3.1, where Python would widen it to 3.0999999046325684.
        fields = [
            field.with_type(pyarrow.string()) if field.type == pyarrow.float32() else field for field in table.schema
        ]
        return table.cast(pyarrow.schema(fields)).to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise BadInput(f"{path}: not a readable Parquet file ({error}).") from error


def has_header(text: str, is_header: Callable[[Sequence[str]], bool]) -> bool:
    return _find_header(text, is_header)[0]


def _find_header(text: str, is_header: Callable[[Sequence[str]], bool]) -> tuple[bool, int, str]:
    """Whether there is a header, the number of lines above it, and the separator.

    The header is the first row that names our columns under any separator. Failing that it is the widest row, whose
    names the caller will show.
    """
    csv.field_size_limit(MAX_CELL_CHARS)
    candidates = []
    for separator in SEPARATORS:
        reader, above = csv.reader(io.StringIO(text), delimiter=separator), 0
        for row in islice(reader, HEADER_WITHIN):
            fits = is_header([column_name(cell) for cell in row])
            candidates.append((not fits, above if fits else -len(row), -len(row), above, separator))
            above = reader.line_num
    unfit, *_, above, separator = min(candidates, key=lambda candidate: candidate[:4])
    return not unfit, above, separator


def read_delimited(path: Path, is_header: Callable[[Sequence[str]], bool]) -> Iterator[Row]:
    with text_file(path) as file:
        if start := file.read(HEADER_CHARS):
            _, above, separator = _find_header(start, is_header)
            file.seek(0)
            yield from _rows_under_header(path, islice(file, above, None), above, separator)


def _rows_under_header(path: Path, lines: Iterator[str], above: int, separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
    line = above + 1
    try:
        header = [column_name(cell) for cell in next(reader)]
        if twice := {name for name in header if name and header.count(name) > 1}:
            raise BadInput(f"{path}, line {line}: two columns are named '{twice.pop()}'.")
        line = above + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise BadInput(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} columns. "
                    f"Put quotes around text that holds {separator!r}."
                )
            if any(map(str.strip, cells)) and list(map(column_name, cells)) != header:
                yield Row(f"line {line}", dict(zip(header, cells, strict=False)))
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {line}: {error}. Check the quotes in this row.") from error
