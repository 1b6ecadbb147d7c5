"""A table of questions and answers as tasks."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from rinr_core.errors import BadInput
from rinr_core.files import digest
from rinr_core.records import Message, Task, Trajectory
from rinr_core.schema import Record
from rubrics.checks import plain
from rubrics.construction import PLAIN_NUMBER, build_rubric
from rubrics.grading import grade
from tasks_harbor.multiple_choice import lettered_options
from tasks_harbor.splits import question_link
from tasks_harbor.tables import Row, column_name, read_rows

QUESTION_NAMES = ("question", "prompt", "instruction", "problem", "query", "input", "text", "sentence")
CONTEXT_NAMES = ("context", "passage")
ANSWER_NAMES = (
    "answer",
    "label",
    "target",
    "reference",
    "ideal",
    "output",
    "response",
    "solution",
    "class",
    "category",
)

# A column of answers is a set of classes if it has few values and each comes often.
MAX_CLASSES, MAX_NUMERIC_CLASSES, ROWS_PER_CLASS = 80, 10, 5

WORKED_ANSWER = re.compile(r"(?:(.*)\n)?####[ \t]*([^\n]+)", re.DOTALL)  # GSM8K's convention
WITH_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
WITH_DECIMAL_COMMA = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+")


class Columns(Record):
    question: str | tuple[str, ...] | None = None
    answer: str | None = None
    family: str | None = None
    group: str | None = None


def tasks_from(path: Path, columns: Columns) -> tuple[list[Task], Counter[str]]:
    """The tasks, and how many rows were left out for each reason."""
    rows = read_rows(path, lambda names: all(_found(names, columns)))
    if not rows:
        raise BadInput(f"{path} has no rows.")
    questions, answer = _choose_columns(path, rows, columns)
    whole = [row for row in rows if any(_text(row, name) for name in questions) and _text(row, answer)]
    dropped = Counter({"no question or no answer": len(rows) - len(whole)})

    worked = [WORKED_ANSWER.fullmatch(text := _text(row, answer)) or (text, "", text) for row in whole]
    references = _with_plain_numbers(path, whole, [parts[2].strip() for parts in worked])
    classes = _classes(references)
    tasks = []
    for row, parts, reference, letters in zip(
        whole, worked, references, lettered_options(path, whole, references), strict=True
    ):
        shown = {name: text for name in questions if (text := _text(row, name))}
        question = "\n".join(f"{n.capitalize()}: {t}" if len(shown) > 1 else t for n, t in shown.items())
        instruction, options, family = question, [], "all"
        if letters:
            listed, reference = letters
            instruction, options = "\n".join([question, *(f"{k}) {v}" for k, v in listed.items())]), list(listed)
        elif classes:
            # The classes come first: every task shares them, so they are computed once.
            options, reference = list(classes.values()), classes[plain(reference)]
            instruction, family = f"Classify the text as one of: {', '.join(options)}.\n\n{question}", reference
        rubric = build_rubric(reference, options)
        solution = (Message(role="assistant", text=f"{parts[1] or ''}\nAnswer: {reference}".strip()),)
        if not grade(rubric, Trajectory(messages=solution)).passed:
            dropped["an answer that fails its own check"] += 1
            continue
        group = columns.group and _text(row, column_name(columns.group))
        tasks.append(
            Task(
                id=digest(instruction, reference),
                instruction=instruction,
                rubric=rubric,
                reference=reference,
                solution=solution,
                family=(_text(row, column_name(columns.family)) or "none") if columns.family else family,
                source=f"{path.name}, {row.place}",
                links=(question_link(question), *([f"group {group}"] if group else [])),
            )
        )
    return tasks, +dropped


def _found(names: Iterable[str], columns: Columns) -> tuple[list[str], list[str]]:
    """The columns among `names` that hold the question, and those that could hold the answer, best first."""
    names = list(names)
    if columns.question:
        wanted = [columns.question] if isinstance(columns.question, str) else columns.question
        questions = [column_name(name) for name in wanted]
        questions = questions if set(questions) <= set(names) else []
    else:
        # Tables such as instruction + input spread one question over several columns.
        questions = [name for name in names if name in QUESTION_NAMES + CONTEXT_NAMES]
    answers = [column_name(columns.answer)] if columns.answer else ANSWER_NAMES
    answer = [name for name in answers if name in names][:1]
    return (questions if columns.question else [name for name in questions if name not in answer]), answer


def _choose_columns(path: Path, rows: Sequence[Row], columns: Columns) -> tuple[list[str], str]:
    names = list(dict.fromkeys(name for row in rows for name in row.cells))
    if "canary" in names:
        raise BadInput(f"{path} carries a canary, by which its authors ask that no model is trained on it.")
    questions, answers = _found(names, columns)
    present = {
        "question": bool(questions),
        "answer": bool(answers),
        "family": not columns.family or column_name(columns.family) in names,
        "group": not columns.group or column_name(columns.group) in names,
    }
    if missing := [setting for setting, found in present.items() if not found]:
        raise BadInput(
            f"{path}: cannot find the {' or the '.join(missing)} among the columns {', '.join(filter(None, names))}. "
            f"Say which with {' '.join(f'--set tasks.{setting}=COLUMN' for setting in missing)}."
        )
    if answers[0] in questions:
        raise BadInput(f"{path}: the column '{answers[0]}' cannot be both the question and the answer.")
    for row in rows:
        for name in (*questions, answers[0]):
            if isinstance(row.cells.get(name), list | dict | bytes):
                raise BadInput(f"{path}, {row.place}: '{name}' must be text or a number.")
    return questions, answers[0]


def _text(row: Row, column: str) -> str:
    cell = row.cells.get(column)
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    return re.sub(r"\r\n?", "\n", str(cell)).strip().encode(errors="replace").decode()


def _with_plain_numbers(path: Path, rows: Sequence[Row], answers: list[str]) -> list[str]:
    """In a column of numbers, take out thousands separators and turn decimal commas into points."""
    commas = [answer for answer in answers if WITH_THOUSANDS.fullmatch(answer) or WITH_DECIMAL_COMMA.fullmatch(answer)]
    numbers = [answer for answer in answers if PLAIN_NUMBER.fullmatch(answer)]
    if not commas or len(commas) + len(numbers) < 0.9 * len(answers):
        return answers
    if all(map(WITH_THOUSANDS.fullmatch, commas)):
        return [answer.replace(",", "") if WITH_THOUSANDS.fullmatch(answer) else answer for answer in answers]
    if all(map(WITH_DECIMAL_COMMA.fullmatch, commas)) and not any("." in number for number in numbers):
        return [a.replace(".", "").replace(",", ".") if WITH_DECIMAL_COMMA.fullmatch(a) else a for a in answers]
    odd = next(answer for answer in commas if not WITH_THOUSANDS.fullmatch(answer))
    raise BadInput(
        f"{path}, {rows[answers.index(odd)].place}: '{odd}' has a decimal comma, but other answers have a point. "
        "Write all numbers one way."
    )


def _classes(references: Sequence[str]) -> dict[str, str]:
    """Each class by its plain form, in its most common spelling. Empty if the answers are not classes."""
    classes: dict[str, str] = {}
    for spelling, _ in Counter(references).most_common():
        classes.setdefault(plain(spelling), spelling)
    most = MAX_NUMERIC_CLASSES if all(map(PLAIN_NUMBER.fullmatch, classes)) else MAX_CLASSES
    return dict(sorted(classes.items())) if 2 <= len(classes) <= min(most, len(references) / ROWS_PER_CLASS) else {}
