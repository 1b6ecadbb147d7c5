"""Episodes become tasks only where their reference can be re-derived. A past answer is never taken for the truth.

The logged calls are run again, and the last result is the reference if:
- each argument stands in the final instruction or in an earlier result, and
- most conversations that ask in the same words, and at least two, took the same steps and gave their last result as
  the answer. That is what tells a wrong tool, or a half-finished chain, from the method.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rinr_core.agent.loop import Limits
from rinr_core.agent.tools import Tool, ToolError, Tools
from rinr_core.errors import ATTEMPTS, Fault
from rinr_core.files import digest
from rinr_core.records import Call, Episode, Message, Task, Trajectory, normalised
from rubrics.construction import build_rubric
from rubrics.grading import grade
from tasks_harbor.episodes import whole

MIN_WITNESSES = 2


class _Unproven(Exception):
    """Why an episode has no reference."""


@dataclass
class _Replay:
    episode: Episode
    calls: list[Call]
    results: list[str]
    wording: str  # the instruction with its values blanked out
    method: tuple[object, ...]  # each step's tool, and where each of its arguments comes from

    @property
    def gave_last_result(self) -> bool:
        return bool(whole(self.results[-1]).search(self.episode.past_answer))


def tasks_from(episodes: Iterable[Episode], tools: Tools, limits: Limits) -> tuple[list[Task], Counter[str]]:
    """The tasks, and how many episodes were left out for each reason."""
    dropped: Counter[str] = Counter()
    by_wording: dict[str, list[_Replay]] = defaultdict(list)

    async def replay_all() -> None:
        for episode in episodes:
            try:
                async with asyncio.timeout(limits.max_seconds):
                    replay = await _replay(episode, tools)
                by_wording[replay.wording].append(replay)
            except (ToolError, Fault, TimeoutError):
                dropped["a call failed when it was run again"] += 1
            except _Unproven as reason:
                dropped[str(reason)] += 1

    asyncio.run(replay_all())
    tasks = []
    for replays in by_wording.values():
        method = _agreed_method(replays)
        for replay in replays:
            if replay.method != method:
                dropped["other conversations do not bear its method out"] += 1
            elif task := _task(replay, tools):
                tasks.append(task)
            else:
                dropped["its result cannot be checked as a short answer"] += 1
    return tasks, dropped


async def _replay(episode: Episode, tools: Tools) -> _Replay:
    if not episode.calls:
        raise _Unproven("no tool call backs the final request")
    calls: list[Call] = []
    results: list[str] = []
    method: list[object] = []
    wording = normalised(episode.instruction)
    for logged in episode.calls:
        if not (tool := tools.get(logged.tool)):
            raise _Unproven("it calls a tool that the `tools` setting does not provide")
        call = tool.bind((), logged.arguments)
        if call in calls:
            continue
        origins = [_origin(str(value), episode.instruction, results) for value in call.arguments.values()]
        for name, value in call.arguments.items():
            wording = whole(normalised(str(value))).sub(f"<{name}>", wording)
        calls.append(call)
        method.append((call.tool, *origins))
        results.append((await _result(tool, call)).strip())
    return _Replay(episode, calls, results, wording, tuple(method))


async def _result(tool: Tool, call: Call) -> str:
    for _ in range(ATTEMPTS - 1):
        with suppress(Fault):
            return await tool.run(call)
    return await tool.run(call)


def _origin(value: str, instruction: str, results: Sequence[str]) -> int:
    """0 for the instruction, or the number of the step whose result holds the value."""
    for number, text in enumerate([instruction, *results]):
        if value and whole(value).search(text):
            return number
    raise _Unproven("a call used a value that the final request does not hold")


def _agreed_method(replays: Sequence[_Replay]) -> tuple[object, ...] | None:
    witnesses = {(r.method, r.episode.conversation) for r in replays if r.gave_last_result}
    everyone = {replay.episode.conversation for replay in replays}
    ranking = Counter(method for method, _ in witnesses).most_common()
    agreed = [method for method, count in ranking if count >= MIN_WITNESSES and count > len(everyone) / 2]
    return agreed[0] if len(agreed) == 1 else None


def _task(replay: _Replay, tools: Tools) -> Task | None:
    episode, reference = replay.episode, replay.results[-1]
    solution = []
    for call, result in zip(replay.calls, replay.results, strict=True):
        solution += [Message(role="assistant", text=tools[call.tool].written(call)), Message(role="tool", text=result)]
    solution.append(Message(role="assistant", text=f"Answer: {reference}"))
    rubric = build_rubric(reference, tools[replay.calls[-1].tool].choices, replay.calls)
    if grade(rubric, Trajectory(messages=tuple(solution), calls=tuple(replay.calls))).reward < 1:
        return None
    return Task(
        id=digest(episode.instruction, reference),
        instruction=episode.instruction,
        rubric=rubric,
        reference=reference,
        solution=tuple(solution),
        family=" + ".join(call.tool for call in replay.calls),
        source=episode.source,
        # The same calls answer the same question in other words.
        links=(f"conversation {episode.conversation}", f"calls {digest(normalised(str(replay.calls)))}"),
    )
