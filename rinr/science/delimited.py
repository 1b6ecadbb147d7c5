"""Delimited text whose columns nobody knows yet, so its separator and header are told from its shape.

`rinr_core.tables` finds them by the names that its caller expects, and does not keep those names as written.
"""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from statistics import median_high
from typing import NamedTuple, TextIO

from rinr.science.columns import is_number
from rinr_core.errors import BadInput
from rinr_core.tables import HEADER_CHARS, HEADER_WITHIN, MAX_CELL_CHARS

SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}  # a tie goes to the rarer in text
ROWS_SNIFFED = 200
NO_ROW = ("sep=", "```")  # Excel's hint, and a chat's fence


class Layout(NamedTuple):
    separator: str
    header: list[str]
    above: int  # lines before the header, or before the first row if there is none
    skipped: int  # lines before the first row

    @property
    def remark(self) -> str:
        remarks = [f"Separated by {SEPARATORS[self.separator]}."] * (len(self.header) > 1)
        if self.above == self.skipped:
            remarks.append("There is no header.")
        elif any(map(is_number, self.header)):
            remarks.append("The header holds numbers, so it may be a row of data.")
        if self.above:
            remarks.append(f"The table starts on line {self.above + 1}.")
        return " ".join(remarks)


class _Row(NamedTuple):
    cells: list[str]
    start: int  # the lines before it
    end: int

    @property
    def filled(self) -> list[int]:
        return [at for at, cell in enumerate(self.cells) if cell.strip()]

    @property
    def numbers(self) -> int:
        return sum(is_number(cell.strip()) for cell in self.cells)


def read_table(
    file: TextIO, where: object, separators: Iterable[str] = SEPARATORS
) -> tuple[Layout, Iterator[list[str]]]:
    """The layout, and the rows that are not empty, each as wide as the header."""
    csv.field_size_limit(MAX_CELL_CHARS)
    start = file.read(HEADER_CHARS) + file.readline(HEADER_CHARS)
    if "\0" in start:
        raise BadInput(f"{where}: not UTF-8 text. Save the table as CSV in UTF-8.")
    sniffed = {separator: _first_rows(start, separator) for separator in separators}
    separator = max(sniffed, key=lambda separator: _agreement(sniffed[separator]))
    if not all(sniffed.values()):
        raise BadInput(f"{where}: there are no rows.")
    layout = _layout(sniffed[separator], separator)
    if layout.above == layout.skipped > 0 and separator == "," and len(layout.header) == 2 and "\t" in sniffed:
        layout = _layout(sniffed["\t"], "\t")  # a name over numbers such as 1,5
    return layout, _rows(islice(chain(io.StringIO(start), file), layout.skipped, None), layout, where)


def _first_rows(text: str, separator: str) -> list[_Row]:
    reader, rows, start = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), [], 0
    for cells in islice(reader, ROWS_SNIFFED):
        if "".join(cells).strip() and not cells[0].startswith(NO_ROW):
            rows.append(_Row(cells, start, reader.line_num))
        start = reader.line_num
    return rows


def _agreement(rows: list[_Row]) -> int:
    """How many rows a separator splits into one number of cells, if it splits most rows from some title on."""
    widths = [len(row.cells) for row in rows]
    split = [width for width in widths if width > 1]
    title = min(widths.index(split[0]), HEADER_WITHIN) if len(split) > 1 else 0
    if 2 * len(split) <= len(widths) - title:
        return 0
    return max(map(split.count, set(split)))


def _layout(rows: list[_Row], separator: str) -> Layout:
    # A title fills a cell or two. A header reaches as far as the rows do, and names most of the columns.
    reach = median_high([row.filled[-1] + 1 for row in rows if len(row.filled) > 1] or [1]) if _agreement(rows) else 1
    fitting = (
        at for at, row in enumerate(rows[:HEADER_WITHIN]) if row.filled[-1] + 1 >= reach and 2 * len(row.filled) > reach
    )
    at = next(fitting, 0)
    first, added = rows[at], []
    if at and first.numbers and (above := rows[at - 1]).end == first.start and not above.numbers:
        if separator != "," and 1 < len(above.filled) == len(above.cells) == len(first.cells) - 1:
            first, added = above, [""]  # R writes no name over the rows' names
        elif len(above.filled) > 1:
            first = above  # a header after all, with a column unnamed or with rows that are too wide
    if first.numbers == first.filled[-1] + 1:
        return Layout(separator, [""] * len(first.cells), first.start, first.start)
    return Layout(separator, [cell.strip() for cell in added + first.cells], first.start, first.end)


def _rows(lines: Iterator[str], layout: Layout, where: object) -> Iterator[list[str]]:
    reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True, strict=True)
    width, line = len(layout.header), layout.skipped + 1
    try:
        for cells in reader:
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise BadInput(
                        f"{where}, line {line}: {len(cells)} cells under {width} columns. "
                        f"Name every column, and put quotes around cells that hold {layout.separator!r}."
                    )
                cells = (cells + [""] * width)[:width]
            if any(map(str.strip, cells)) and cells != layout.header and not cells[0].startswith(NO_ROW):
                yield cells
            line = layout.skipped + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{where}, line {line}: {error}. Check the quotes in this row.") from error
