"""Tools for small tables, given as the text of a CSV or TSV file."""

import io
from statistics import fmean, stdev

from rinr.science.brevity import counted, cut, some
from rinr.science.columns import NO_VALUE, describe_columns, numbers_among
from rinr.science.delimited import read_table
from rinr.science.statistics import MAX_MAGNITUDE, figure
from rinr_core.agent.tools import ToolError, pure_tool
from rinr_core.files import clean_text
from rinr_core.tables import column_name

MAX_CHARS, MAX_COLUMNS, MAX_GROUPS, DESCRIPTION_CHARS = 200_000, 200, 100, 3000


@pure_tool
def describe_table(csv_text: str) -> str:
    """the rows, columns, ranges and missing cells of a table"""
    header, rows = _table(csv_text)
    size = f"{counted(len(rows), 'row')}, {counted(len(header), 'column')}"
    return f"{size}\n{describe_columns(header, rows, DESCRIPTION_CHARS)}"


@pure_tool
def group_means(csv_text: str, group: str, value: str) -> str:
    """the mean of a table's value column for each entry of its group column"""
    header, rows = _table(csv_text)
    labels, cells = (_column(header, rows, name) for name in (group, value))
    numbers = {cell: number for cell, number in numbers_among(cells).items() if abs(number) <= MAX_MAGNITUDE}
    groups: dict[str, list[str]] = {}
    for row, (label, cell) in enumerate(zip(labels, cells, strict=True), 1):
        if cell not in numbers and cell.lower() not in NO_VALUE:
            raise ToolError(f"row {row}: {cut(cell, 40)!r} in {value} is not a plain number, such as 1234.5")
        groups.setdefault(label, []).append(cell)
    if len(groups) > MAX_GROUPS:
        raise ToolError(f"{group} has {len(groups):,} groups, and the limit is {MAX_GROUPS}")
    lines = []
    for label, members in groups.items():
        known = [numbers[cell] for cell in members if cell in numbers]
        parts = [f"mean {figure(fmean(known))}"] if known else []
        parts += [f"sd {figure(stdev(known))}"] if len(known) > 1 else []
        parts += [f"n {len(known)}"] + [f"{len(members) - len(known)} missing"] * (len(known) < len(members))
        lines.append(f"{label or '(empty)'}: {', '.join(parts)}")
    return "\n".join(lines)


def _table(text: str) -> tuple[list[str], list[list[str]]]:
    if len(text) > MAX_CHARS:
        raise ToolError(f"the table has {len(text):,} characters, and the limit is {MAX_CHARS:,}")
    layout, rows = read_table(io.StringIO(clean_text(text.removeprefix("\ufeff"))), "the table")
    if len(layout.header) > MAX_COLUMNS:
        raise ToolError(f"the table has {len(layout.header):,} columns, and the limit is {MAX_COLUMNS}")
    if not (body := list(rows)):
        raise ToolError("give the table's text, with a header line and a line for each row; this tool opens no files")
    return layout.header, body


def _column(header: list[str], rows: list[list[str]], name: str) -> list[str]:
    places = [at for at, known in enumerate(header) if known == name]
    places = places or [at for at, known in enumerate(header) if column_name(known) == column_name(name)]
    if len(places) != 1:
        raise ToolError(f"{len(places)} columns are named {name!r}; the columns are {some(header, 30)}")
    return [row[places[0]].strip() for row in rows]
