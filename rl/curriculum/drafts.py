"""A draft is a new request and the steps that answer it. Its reference comes from running them, and nowhere else."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rinr_core.agent.tools import ToolError
from rinr_core.errors import Fault
from rinr_core.files import digest
from rinr_core.records import Call, Task
from rinr_core.redaction import RedactionSettings, Redactor
from rl.curriculum.records import Way
from tasks_harbor.grounds import Grounds
from tasks_harbor.splits import links_of
from tasks_harbor.worked import worked_task

NO_RESULT = ("", "null")


class Dropped(Exception):
    """Why a draft makes no variant."""


class Step(NamedTuple):
    tool: str
    given: Mapping[str, Any]  # the arguments that stand in the request
    taken: Mapping[str, int]  # those that are an earlier step's result, with that step's index


class Draft(NamedTuple):
    way: Way
    instruction: str
    steps: tuple[Step, ...]
    parents: tuple[Task, ...]


def leads_to_last(steps: Sequence[Step]) -> bool:
    """A result that no later step takes may have decided what to do next, and other values could decide otherwise."""
    taken = [(source, at) for at, step in enumerate(steps) for source in step.taken.values()]
    return all(source < at for source, at in taken) and {source for source, _ in taken} == set(range(len(steps) - 1))


async def run_steps(steps: Sequence[Step], grounds: Grounds) -> tuple[list[Call], list[str]]:
    tools = grounds.tools
    calls: list[Call] = []
    results: list[str] = []
    try:
        async with asyncio.timeout(grounds.limits.max_seconds):
            for step in steps:
                arguments = {**step.given, **{name: results[source] for name, source in step.taken.items()}}
                calls.append(tools[step.tool].bind((), arguments))
                results.append((await tools[step.tool].run(calls[-1])).strip())
    except (ToolError, Fault, TimeoutError) as error:
        raise Dropped("a call failed") from error
    return calls, results


async def executed(draft: Draft, grounds: Grounds, redaction: RedactionSettings) -> Task:
    if len(draft.steps) >= grounds.limits.max_turns:
        raise Dropped("it takes more than agent.max_turns")
    calls, results = await run_steps(draft.steps, grounds)
    if (calls, results) != await run_steps(draft.steps, grounds):
        raise Dropped("its calls give other results each time")
    if any(Redactor(redaction)(result) != result for result in results):
        raise Dropped("a result holds something to redact")
    readable = all(result not in NO_RESULT and len(result) <= grounds.limits.max_result_chars for result in results)
    if not readable or not (task := worked_task(draft.instruction, calls, results, grounds.tools)):
        raise Dropped("its result cannot be checked as a short answer")
    if draft.way == "swapped":
        task = task.model_copy(update={"family": draft.parents[0].family})
    return descended(task, draft.way, draft.parents)


def descended(task: Task, way: Way, parents: Sequence[Task]) -> Task:
    """Marked as generated, and in its parents' source groups."""
    names = [parent.id for parent in parents]
    links = dict.fromkeys([*(link for parent in parents for link in links_of(parent)), *task.links])
    identity = f"variant-{digest(task.instruction, task.reference, names)}"
    source = f"generated: {way} from {' and '.join(names)}"
    return task.model_copy(update={"id": identity, "source": source, "links": tuple(links)})
