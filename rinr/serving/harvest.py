"""Conversations as tasks, by the rules that logs go through, and with what people have said of the answers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rinr.serving.files import Files
from rinr.serving.records import Turn
from rinr.serving.workspace import Workspace
from rinr_core.conversations import Attachment, Conversation, LoggedCall, LogMessage
from rinr_core.errors import BadInput
from rinr_core.files import digest
from rinr_core.records import Task
from rinr_core.redaction import RedactionSettings, Redactor
from tasks_harbor.from_logs import tasks_of
from tasks_harbor.grounds import Grounds
from tasks_harbor.review import with_criteria
from tasks_harbor.vetting import unusable

MAX_ASSET_BYTES = 50 * 2**20


class Spoken(NamedTuple):
    """A conversation that may be learnt from."""

    turns: Sequence[Turn]
    files: Files


class Crop(NamedTuple):
    turn: Turn  # the last that the task was made from
    task: Task
    why: str  # it has a reference, or has none
    obstacle: str | None  # to using it

    @property
    def awaits_review(self) -> bool:
        return not self.task.reference and not self.turn.opinion.criteria


def learnable(workspace: Workspace) -> list[Spoken]:
    found = (
        Spoken([turn for turn in workspace.turns(c.id) if turn.status != "running"], Files(workspace.files_of(c.id)))
        for c in sorted(workspace.conversations(), key=lambda c: c.id)
        if not c.private
    )
    return [spoken for spoken in found if spoken.turns]


def harvest(conversations: Sequence[Spoken], grounds: Grounds, redaction: RedactionSettings, spool: Path) -> list[Crop]:
    turn_of: dict[str, list[Turn]] = {}  # for each message of each conversation

    def logged() -> Iterator[Conversation]:
        for turns, files in conversations:
            pairs = [(turn, message) for turn in turns for message in _messages(turn, files)]
            name = turns[0].conversation
            turn_of[digest(name)] = [turn for turn, _ in pairs]
            yield Conversation("the workspace", "workspace", [message for _, message in pairs], session=name)

    done = tasks_of(logged(), grounds.tools, redaction, spool)
    crops = []
    for (episode, _, why, _), task in zip((o for o in done.outcomes if o.task), done.linked_tasks(), strict=True):
        turn = turn_of[episode.conversation][(episode.answer_turn or episode.said[-1].turn) - 1]
        if turn.opinion.criteria:
            task = with_criteria(task, Redactor(redaction)(turn.opinion.criteria))
        if not turn.opinion.dropped:
            crops.append(Crop(turn, task, why, unusable(task) or _obstacle(task, grounds)))
    return crops


def _obstacle(task: Task, grounds: Grounds) -> str | None:
    try:
        return grounds.obstacle(task)
    except BadInput as no_sandbox:
        return str(no_sandbox)


def _messages(turn: Turn, files: Files) -> Iterator[LogMessage]:
    yield LogMessage("user", turn.request, attachments=[_attachment(files.uploads / name) for name in turn.files])
    # Calls that led to a wrong answer must not be taken for a method.
    for step in () if turn.is_disputed or turn.status != "answered" else turn.steps:
        if step.by == "model" and not step.failed:
            yield LogMessage("assistant", step.words, [LoggedCall(step.name, step.arguments, step.result)])
    correction = turn.opinion.correction.strip()
    yield LogMessage("assistant", correction or turn.answer, reviewed=bool(correction))


def _attachment(path: Path) -> Attachment:
    return Attachment(path.name, path.read_bytes() if path.stat().st_size <= MAX_ASSET_BYTES else None)
