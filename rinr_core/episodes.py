"""An episode: the turns of a conversation that serve one goal. All of its text has been redacted."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from rinr_core.records import Asset, Call

# What a typed turn does for its goal.
Kind = Literal["request", "clarification", "correction", "requirement", "fault", "dispute", "assent"]
FOLDED_IN = ("request", "clarification", "correction", "requirement")  # the others speak of a past answer


class Said(NamedTuple):
    turn: int  # the message's number in its conversation, from 1
    kind: Kind
    text: str


class Work(NamedTuple):
    """What the assistant did with files."""

    assets: tuple[Asset, ...] = ()  # as they were before the episode
    missing: tuple[str, ...] = ()
    written: tuple[tuple[str, int], ...] = ()  # each file, and the turn that first wrote it
    checks: tuple[int, ...] = ()  # the turns that ran something after a change
    used: bool = False


@dataclass(frozen=True, slots=True)
class Episode:
    source: str
    conversation: str
    origin: str  # stays the same when the conversation goes on, or the settings change
    said: tuple[Said, ...]
    instruction: str  # with clarifications and corrections folded in
    background: str  # what a data set told the assistant before all turns
    context: str  # what the person had given before, where the instruction leans on it
    work: Work
    tools: tuple[str, ...]  # those without which it cannot be done
    calls: tuple[Call, ...]  # those made since the person last changed or disputed anything
    call_turns: tuple[int, ...]
    past_answer: str  # what the assistant said then; no reference unless `reviewed`
    answer_turn: int
    reviewed: bool
    evaluation_only: bool
    unfit: str | None  # why it makes no task
    transcript: tuple[tuple[int, str, str], ...] = ()  # turn, role and text, kept only for a model to read
    unchecked: bool = False  # then it is no witness, for a method or against one
