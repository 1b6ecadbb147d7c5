"""The task that some calls answer: its reference is their last result, and its rubric and solution follow from them."""

from collections.abc import Sequence

from rinr_core.agent.tools import Tools
from rinr_core.files import digest
from rinr_core.records import Call, Message, Task, Trajectory, normalised
from rubrics.construction import build_rubric
from rubrics.grading import grade


def worked_task(instruction: str, calls: Sequence[Call], results: Sequence[str], tools: Tools) -> Task | None:
    """None if the last result cannot be checked as a short answer."""
    reference, solution = results[-1], []
    for call, result in zip(calls, results, strict=True):
        solution += [Message(role="assistant", text=tools[call.tool].written(call)), Message(role="tool", text=result)]
    solution.append(Message(role="assistant", text=f"Answer: {reference}"))
    rubric = build_rubric(reference, tools[calls[-1].tool].choices, calls)
    if grade(rubric, Trajectory(messages=tuple(solution), calls=tuple(calls))).reward < 1:
        return None
    return Task(
        id=digest(instruction, reference),
        instruction=instruction,
        rubric=rubric,
        reference=reference,
        basis="re-derived",
        solution=tuple(solution),
        method=tuple(calls),
        family=" + ".join(call.tool for call in calls),
        # The same calls answer the same question in other words.
        links=(f"calls {digest(normalised(str(list(calls))))}",),
    )
