"""review.csv: a row for each task, for people to change in a spreadsheet.

Each row carries a stamp of its cells as they were written. So an edit can be told from a cell that is merely older
than the package, and only edits count.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from rinr_core.errors import BadInput
from rinr_core.files import clean_text, digest, new_file
from rinr_core.records import Task
from rinr_core.tables import read_delimited
from rubrics.construction import judged, with_reviewed_answer
from rubrics.grading import needs_judge
from rubrics.validation import rubric_problem
from rubrics.verifier.reward import JUDGE
from tasks_harbor.foreign import is_foreign

EDITABLE = ("keep", "instruction", "answer", "reviewed", "criteria")
COLUMNS = ("id", *EDITABLE, "needs", "source", "stamp")
MAX_CELL_CHARS = 30_000  # spreadsheets cut what is longer
TOO_LONG = "[too long for a spreadsheet; edit the package]"
YES, NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0")
STAMP_CHARS = 6


class Row(NamedTuple):
    place: str
    cells: dict[str, str]  # of a row without edits, only the answer
    edited: list[str]


def write_sheet(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A CSV whose text stays text: a spreadsheet would run =A1 as a formula, and turn 007 and SEPT2 into values."""

    def guarded(cell: object) -> object:
        risky = isinstance(cell, str) and (
            cell[:1] in "=+-@'\t\r" or (len(cell) < 40 and re.search(r"\d|(?i:^(true|false)$)", cell))
        )
        return f"'{cell}" if cell and risky else cell

    with new_file(path) as file:
        file.write("\ufeff")  # without the mark, Excel does not take it for UTF-8
        csv.writer(file, lineterminator="\n").writerows(map(guarded, row) for row in chain([header], rows))


def write_review(path: Path, entries: Iterable[tuple[Task, str]]) -> None:
    """Each task comes with its past answer, which is shown so that a person can vouch for it."""

    def row(task: Task, past_answer: str) -> list[str]:
        cells = _cells(task, past_answer)
        return [
            task.id,
            *cells.values(),
            "; ".join(needs(task)),
            task.source,
            "s" + "".join(map(_stamp, cells.values())),
        ]

    write_sheet(path, COLUMNS, (row(*entry) for entry in entries))


def needs(task: Task) -> list[str]:
    files = [f"the file {name}" if name != "*" else "the files that it worked on" for name in task.missing]
    wanted = ["a judge"] * needs_judge(task) + ["a sandbox"] * (task.sandbox or bool(task.assets))
    return wanted + [f"the tool {name}" for name in task.tools] + files


def read_review(path: Path) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for place, given in read_delimited(path, lambda names: {"id", "stamp"} <= set(names)) if path.exists() else ():
        if absent := [name for name in ("id", *EDITABLE, "stamp") if name not in given]:
            raise BadInput(f"{path}, {place}: the column '{absent[0]}' is gone. Put it back, or delete the file.")
        cells = {name: clean_text(cell).strip().removeprefix("'").strip() for name, cell in given.items()}
        if len(cells["stamp"]) != 1 + STAMP_CHARS * len(EDITABLE) or cells["id"] in rows:
            raise BadInput(f"{path}, {place}: rinr did not write this row. Rows can be changed or deleted, not added.")
        edited = _unlike_stamp(cells)
        rows[cells["id"]] = Row(f"{path}, {place}", cells if edited else {"answer": cells["answer"]}, edited)
    return rows


def reviewed(task: Task, row: Row) -> Task:
    """The task with the row's edits."""
    if not (edited := row.edited):
        return task
    if is_foreign(task):
        raise BadInput(
            f"{row.place}: another author's task is changed in its own files. To drop it, delete its folder."
        )
    cells, now = row.cells, _cells(task, row.cells["answer"])
    for name in {"instruction", "criteria"} & set(edited):
        if TOO_LONG in cells[name] + now[name]:
            raise BadInput(f"{row.place}: the {name} cell is too long to be changed here. Edit the package.")
        if now[name] != cells[name] and name in _unlike_stamp({**cells, name: now[name]}):
            raise BadInput(f"{row.place}: the {name} changed both here and in the package. Make the two agree.")
    try:
        if "keep" in edited:
            task = task.model_copy(update={"keep": _is_yes("keep", cells["keep"] or "yes")})
        if "instruction" in edited:
            if not cells["instruction"]:
                raise ValueError("the instruction is empty; to drop the task, write no under keep")
            task = task.model_copy(update={"instruction": cells["instruction"]})
        if "criteria" in edited:
            task = with_criteria(task, cells["criteria"])
        if {"answer", "reviewed"} & set(edited):
            task = _with_answer(task, cells, "answer" in edited)
    except ValueError as error:
        raise BadInput(f"{row.place}: {error}.") from error
    if problem := rubric_problem(task.rubric):
        raise BadInput(f"{row.place}: {problem}.")
    return task


def _with_answer(task: Task, cells: dict[str, str], changed: bool) -> Task:
    if _is_yes("reviewed", cells["reviewed"] or "no"):
        if cells["answer"] in ("", TOO_LONG):
            raise ValueError("it is marked as reviewed, but has no answer")
        if cells["answer"] == task.reference:
            return task.model_copy(update={"basis": "reviewed"})
        return with_reviewed_answer(task, cells["answer"])
    if changed or task.basis == "reviewed":
        raise ValueError("an answer counts only with yes under reviewed; to drop the task, write no under keep")
    return task


def with_criteria(task: Task, text: str) -> Task:
    """A line is "name: statement". One with a known name keeps that criterion's weight and citations."""
    known = {criterion.name: criterion for criterion in task.rubric if criterion.check == JUDGE}
    criteria = []
    for line in filter(None, map(str.strip, text.split("\n"))):
        name, _, statement = line.partition(":")
        if (old := known.get(name)) and statement.strip():
            same = _one_line(old.settings["question"]) == statement.strip()
            criteria.append(
                old if same else old.model_copy(update={"settings": {**old.settings, "question": statement.strip()}})
            )
        else:
            criteria.append(judged(f"added {digest(line)[:4]}", line))
    rubric = [*criteria, *(criterion for criterion in task.rubric if criterion.check != JUDGE)]
    if criteria and not any(criterion.outcome for criterion in rubric):
        rubric[0] = rubric[0].model_copy(update={"outcome": True})
    return task.model_copy(update={"rubric": tuple(rubric)})


def _cells(task: Task, past_answer: str) -> dict[str, str]:
    criteria = "\n".join(f"{c.name}: {_one_line(c.settings['question'])}" for c in task.rubric if c.check == JUDGE)
    answer, vouched = task.reference or past_answer, "yes" if task.basis == "reviewed" else ""
    values = ("yes" if task.keep else "no", task.instruction, answer, vouched, criteria)
    return {k: v.strip() if len(v) <= MAX_CELL_CHARS else TOO_LONG for k, v in zip(EDITABLE, values, strict=True)}


def _is_yes(column: str, cell: str) -> bool:
    if cell.casefold() not in YES + NO:
        raise ValueError(f"write yes or no under {column}, not '{cell[:20]}'")
    return cell.casefold() in YES


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _unlike_stamp(cells: dict[str, str]) -> list[str]:
    stamps = re.findall("." * STAMP_CHARS, cells["stamp"][1:])
    return [name for name, stamp in zip(EDITABLE, stamps, strict=True) if _stamp(cells[name]) != stamp]


def _stamp(cell: str) -> str:
    """Blind to what saving a file may do to spaces and line ends."""
    return digest(_one_line(cell))[:STAMP_CHARS]
