"""Make the rubric for a task whose reference, and perhaps whose method, is known."""

import re
from collections.abc import Sequence
from decimal import Decimal

from rinr_core.records import Call, Criterion

# The outcome outweighs all else. Method and format are there so that a group of wrong answers still has a ranking.
OUTCOME_WEIGHT, METHOD_WEIGHT, FORMAT_WEIGHT = 1.0, 0.6, 0.1

# No leading zeros, and few enough digits for a float: 007 and a 20-digit accession are names.
PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d{1,2})?")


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
