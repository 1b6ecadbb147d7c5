"""Tables in which each row lists its own options."""

import string
from collections.abc import Callable, Sequence
from pathlib import Path

from rinr_core.errors import BadInput
from rubrics.checks import plain
from tasks_harbor.tables import Row

OPTIONS_NAMES = ("choices", "options")

# How an answer may name the option with a given letter and text.
CONVENTIONS: tuple[Callable[[str, str], str], ...] = (
    lambda letter, text: plain(text),
    lambda letter, text: letter.lower(),
    lambda letter, text: str(ord(letter) - ord("A")),
    lambda letter, text: str(ord(letter) - ord("A") + 1),
)


def lettered_options(
    path: Path, rows: Sequence[Row], answers: Sequence[str]
) -> Sequence[tuple[dict[str, str], str] | None]:
    """Each row's options by letter, and the right letter. All None if the table has no options."""
    column = next((name for name in OPTIONS_NAMES if any(row.cells.get(name) for row in rows)), None)
    if not column:
        return [None] * len(rows)
    lettered = []
    for row in rows:
        options = row.cells.get(column)
        if not isinstance(options, list) or not 2 <= len(options) <= len(string.ascii_uppercase):
            raise BadInput(f"{path}, {row.place}: '{column}' must be a list of 2 to 26 options, in JSON or Parquet.")
        lettered.append(dict(zip(string.ascii_uppercase, map(str, options), strict=False)))

    def read_by(convention: Callable[[str, str], str]) -> list[str]:
        return [
            next((letter for letter, text in options.items() if convention(letter, text) == plain(answer)), "")
            for options, answer in zip(lettered, answers, strict=True)
        ]

    # One convention must fit every row, or "2" could be an option's text in one row and its position in the next.
    readings = list(map(read_by, CONVENTIONS))
    best = min(readings, key=lambda letters: letters.count(""))
    if "" in best:
        raise BadInput(f"{path}, {rows[best.index('')].place}: the answer is none of the row's '{column}'.")
    if any(all(letters) and letters != best for letters in readings):
        raise BadInput(f"{path}: the answers fit '{column}' in more than one way. Give each as its option's letter.")
    return list(zip(lettered, best, strict=True))
