"""Apply a rubric to a trajectory."""

import inspect
import re
from collections.abc import Sequence

from rinr_core.records import Criterion, Grade, Task, Trajectory
from rubrics import checks


def grade(rubric: Sequence[Criterion], trajectory: Trajectory) -> Grade:
    attempt = checks.Attempt(trajectory.reply, [vars(call) for call in trajectory.calls])
    return Grade(**checks.grade([vars(criterion) for criterion in rubric], attempt))


def answer_of(task: Task, trajectory: Trajectory) -> str | None:
    """The answer that a trajectory gave, in a form that can be counted; None if it gave none."""
    stated = checks.stated_answer(trajectory.reply)
    for criterion in task.rubric:
        if criterion.outcome and criterion.check == "choice":
            stated = checks.chosen(stated, criterion.settings["options"]) or ""
    return checks.plain(stated) or None


def rubric_problem(rubric: Sequence[Criterion]) -> str | None:
    """What is wrong with a rubric that a person wrote or edited."""
    if not any(criterion.outcome and criterion.weight for criterion in rubric):
        return "it needs an outcome criterion with a weight above 0"
    if len({criterion.name for criterion in rubric}) < len(rubric):
        return "two criteria have the same name"
    for criterion in rubric:
        if not (check := checks.CHECKS.get(criterion.check)):
            return f"'{criterion.check}' is not one of the checks: {', '.join(checks.CHECKS)}"
        try:
            inspect.signature(check).bind(None, **criterion.settings)
            check(checks.Attempt("Answer: 1", []), **criterion.settings)
        except (TypeError, AttributeError, re.error) as error:
            return f"the settings of '{criterion.name}' are wrong: {error}"
    return None
