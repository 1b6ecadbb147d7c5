"""Conversations as tasks, by the rules that logs go through, and with what people have said of the answers.

An agent that repeats a mistake must not become its own witness. So its calls give a reference only by a method that
the run's own tasks bear out, or answers that people have approved.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rinr.serving.files import Files
from rinr.serving.records import Turn
from rinr.serving.workspace import Workspace
from rinr_core.conversations import Attachment, Conversation, LoggedCall, LogMessage
from rinr_core.episodes import FOLDED_IN, Episode
from rinr_core.errors import BadInput
from rinr_core.files import digest
from rinr_core.records import Task
from rinr_core.redaction import RedactionSettings, Redactor
from rubrics.construction import with_reviewed_answer
from tasks_harbor.from_logs import tasks_of
from tasks_harbor.grounds import Grounds
from tasks_harbor.review import with_criteria
from tasks_harbor.vetting import unusable

MAX_ASSET_BYTES = 50 * 2**20


class Spoken(NamedTuple):
    """A conversation that may be learnt from."""

    system: str
    turns: Sequence[Turn]
    files: Files


class Crop(NamedTuple):
    turn: Turn  # the last that the task was made from
    task: Task
    why: str  # it has a reference, or has none
    obstacle: str | None  # to using it

    @property
    def awaits_review(self) -> bool:
        opinion = self.turn.opinion
        return (not self.task.reference or self.turn.is_disputed) and not (opinion.criteria or opinion.correction)


def learnable(workspace: Workspace) -> list[Spoken]:
    found = (
        Spoken(c.system, [t for t in workspace.turns(c.id) if t.status != "running"], Files(workspace.files_of(c.id)))
        for c in sorted(workspace.conversations(), key=lambda c: c.id)
        if not c.private
    )
    return [spoken for spoken in found if spoken.turns]


def harvest(
    conversations: Sequence[Spoken], known: Sequence[Task], grounds: Grounds, redaction: RedactionSettings, spool: Path
) -> list[Crop]:
    """`known` are the run's own tasks."""
    turn_of: dict[str, list[Turn]] = {}  # for each message of each conversation

    def logged() -> Iterator[Conversation]:
        yield from (_as_witness(task) for task in known if task.method)
        for spoken in conversations:
            turns, messages = zip(*_messages(spoken), strict=True)
            turn_of[digest(name := turns[0].conversation)] = list(turns)
            yield Conversation("the workspace", "openai", list(messages), session=name)

    done = tasks_of(logged(), grounds.tools, redaction, spool)
    done.outcomes = [outcome for outcome in done.outcomes if outcome.task and outcome.episode.conversation in turn_of]
    crops = []
    for (episode, _, why, _), task in zip(done.outcomes, done.linked_tasks(), strict=True):
        # An opinion of an answer stands until the request changes.
        settled = max(said.turn for said in episode.said if said.kind in FOLDED_IN)
        turns = turn_of[episode.conversation][settled - 1 : max(episode.said[-1].turn, episode.answer_turn)]
        if not any(turn.opinion.dropped for turn in turns):
            crop = _with_opinions(Crop(turns[-1], task, why, None), turns, episode, Redactor(redaction))
            crops.append(crop._replace(obstacle=crop.obstacle or _obstacle(crop.task, grounds)))
    return crops


def _with_opinions(crop: Crop, turns: Sequence[Turn], episode: Episode, redact: Redactor) -> Crop:
    task, latest_first = crop.task, [turn.opinion for turn in reversed(turns)]
    if criteria := next((opinion.criteria for opinion in latest_first if opinion.criteria), None):
        crop = crop._replace(task=(task := with_criteria(task, redact(criteria))))
    if not (answer := next((opinion.correction for opinion in latest_first if opinion.correction), None)):
        is_doubted = task.reference and crop.turn.is_disputed
        return crop._replace(obstacle="its answer was rated down" if is_doubted else None)
    try:
        reviewed = with_reviewed_answer(task, redact(answer))
    except ValueError as error:
        return crop._replace(obstacle=str(error))
    if reviewed.reference == task.reference:
        return crop  # which has a worked solution
    reviewed = reviewed.model_copy(update={"id": digest(task.id, reviewed.reference)})
    obstacle = "its answer may depend on earlier answers, which a task leaves out" if episode.context else None
    return Crop(crop.turn, reviewed, "a person gave its answer", obstacle)


def _obstacle(task: Task, grounds: Grounds) -> str | None:
    try:
        return unusable(task) or grounds.obstacle(task)
    except BadInput as no_sandbox:
        return str(no_sandbox)


def _as_witness(task: Task) -> Conversation:
    calls = [LoggedCall(call.tool, call.arguments) for call in task.method]
    said = [LogMessage("user", task.instruction), LogMessage("assistant", "", calls)]
    return Conversation("the run", "openai", [*said, LogMessage("assistant", task.reference or "")], session=task.id)


def _messages(spoken: Spoken) -> Iterator[tuple[Turn, LogMessage]]:
    if spoken.system:
        yield spoken.turns[0], LogMessage("system", spoken.system)
    given: list[Attachment] = []
    for turn in spoken.turns:
        given = [*given, *(_attachment(spoken.files.uploads / name) for name in turn.files)]  # it may be about any
        yield turn, LogMessage("user", turn.request, attachments=given)
        steps = [step for step in turn.steps if step.by == "model" and not step.failed and step.result is not None]
        for step in steps:
            yield turn, LogMessage("assistant", step.words, [LoggedCall(step.name, step.arguments, step.result)])
        # Calls without the answer that they led to count against their method.
        answer = "" if steps and turn.is_disputed else turn.answer
        yield turn, LogMessage("assistant", answer, unchecked=not (turn.opinion.rating or turn.opinion.correction))


def _attachment(path: Path) -> Attachment:
    return Attachment(path.name, path.read_bytes() if path.stat().st_size <= MAX_ASSET_BYTES else None)
