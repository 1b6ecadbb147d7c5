"""Make the rubric for a task whose reference, and perhaps whose method, is known."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from rinr_core.records import Call, Criterion, Message, Task
from rubrics.verifier.answers import chosen, stated_answer
from rubrics.verifier.reward import JUDGE

# The outcome outweighs all else. Method and format are there so that a group of wrong answers still has a ranking.
OUTCOME_WEIGHT, METHOD_WEIGHT, FORMAT_WEIGHT = 1.0, 0.6, 0.1

# No leading zeros, and few enough digits for a float: 007 and a 20-digit accession are names.
PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d{1,2})?")

# One value, or a name of two or three capitalised words. "About 2" and "22 kb" can be put in other ways.
BARE_ANSWER = re.compile(r"\S+|[A-Z][a-z]+(?: [A-Z][a-z]+){1,2}")
AGREEMENT = "agrees with the reference"
OF_A_REFERENCE = ("answer", "number", "choice", "identifiers", "tool_used", "format")


def judged(name: str, question: str, **fields: Any) -> Criterion:
    return Criterion(name=name, check=JUDGE, settings={"question": question}, **fields)


def with_reviewed_answer(task: Task, answer: str) -> Task:
    """The task with an answer that a person vouches for. Code checks a short one, and the judge a long one."""
    stated = stated_answer(answer).removesuffix(".")
    options = [option for c in task.rubric if c.outcome and c.check == "choice" for option in c.settings["options"]]
    if options and not (stated := chosen(stated, options) or ""):
        raise ValueError(f"the answer is not one of: {', '.join(options)}")
    # What was built around the earlier reference goes with it.
    kept = [c for c in task.rubric if c.check not in OF_A_REFERENCE and c.name != AGREEMENT]
    if options or BARE_ANSWER.fullmatch(stated):
        # A bare answer must be able to earn the whole reward, and the judge has nothing to add to the check.
        reference, reply = stated, f"Answer: {stated}"
        rubric = (*build_rubric(stated, options), *(c for c in kept if c.check != JUDGE))
    else:
        reference = reply = answer.strip()
        question = "The final reply reaches the same conclusions as the reference answer."
        rubric = (judged(AGREEMENT, question, weight=2.0, outcome=True), *kept)
    solution = (Message(role="assistant", text=reply),) if not task.sandbox else ()  # a reply makes no files
    return task.model_copy(
        update={"reference": reference, "basis": "reviewed", "rubric": rubric, "solution": solution, "method": ()}
    )


def build_rubric(reference: str, options: Sequence[str] = (), method: Sequence[Call] = ()) -> tuple[Criterion, ...]:
    steps = [
        Criterion(
            name=f"step {number}: {call.tool}",
            check="tool_used",
            settings=call.model_dump(),
            weight=METHOD_WEIGHT / len(method),
        )
        for number, call in enumerate(method, 1)
    ]
    ending = {"pattern": r"(?:\A|\n)Answer: \S[^\n]*\Z"}
    return (
        _outcome(reference, options),
        *steps,
        Criterion(name="format", check="format", settings=ending, weight=FORMAT_WEIGHT),
    )


def _outcome(reference: str, options: Sequence[str]) -> Criterion:
    settings: dict[str, object]
    if options:
        check, settings = "choice", {"expected": reference, "options": list(options)}
    elif PLAIN_NUMBER.fullmatch(reference):
        # An answer is right if it rounds to the reference as that is written; a whole number must be met exactly.
        exact = Decimal(reference)
        tolerance = 0.0 if exact == exact.to_integral_value() else 10.0 ** int(exact.as_tuple().exponent) / 2
        check, settings = "number", {"expected": float(exact), "tolerance": tolerance}
    else:
        check, settings = "answer", {"expected": reference}
    return Criterion(name="answer", check=check, settings=settings, weight=OUTCOME_WEIGHT, outcome=True)
