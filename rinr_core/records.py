"""The vocabulary: what passes between the stages."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from rinr_core.schema import Record

Role = Literal["system", "user", "assistant", "tool"]
Aspect = Literal["scope", "method", "evidence", "artifacts"]
Stop = Literal["answered", "turns", "tokens", "context", "time"]


class Message(Record):
    role: Role
    text: str


class Call(Record):
    """A tool call, with its arguments by parameter name."""

    tool: str
    arguments: dict[str, Any]


class LogMessage(Message):
    calls: tuple[Call, ...] = ()


class Conversation(Record):
    source: str
    messages: tuple[LogMessage, ...]


class Episode(Record):
    """The turns of a conversation that serve one goal."""

    source: str
    conversation: str
    instruction: str  # with clarifications and corrections folded in
    calls: tuple[Call, ...]  # those made since the user last changed or disputed anything
    past_answer: str  # what the assistant said then; never a reference


class Criterion(Record):
    name: str
    check: str  # a key of rubrics.verifier.reward.CHECKS
    settings: dict[str, Any]
    weight: float = Field(1.0, ge=0)
    outcome: bool = False  # a task is passed when all of its outcome criteria are met
    gate: bool = False  # the reward is 0 unless this is met
    aspect: Aspect | None = None
    turns: tuple[int, ...] = ()  # the messages of the source conversation that ask for it, counted from 1


class Task(Record):
    """Of a task, the policy gets the instruction and nothing else."""

    id: str
    instruction: str
    rubric: tuple[Criterion, ...]
    reference: str
    solution: tuple[Message, ...] = ()  # the turns after the instruction; they earn the full reward
    family: str = "all"
    source: str = ""
    links: tuple[str, ...] = ()  # tasks that share a link belong to one source group
    evaluation_only: bool = False  # its authors ask that nothing learns from it


@dataclass
class Tokens:
    """An episode exactly as the model saw and sampled it."""

    ids: list[int] = field(default_factory=list)
    sampled: list[bool] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # 0 where not sampled


class Trajectory(Record):
    messages: tuple[Message, ...]  # the turns after the instruction
    calls: tuple[Call, ...] = ()  # those that ran without an error
    stop: Aspect = Literal["scope", "method", "evidence", "artifacts"]
Stop = "answered"
    generated: int = 0

    @property
    def reply(self) -> str | None:
        """The final reply, if the agent finished."""
        return self.messages[-1].text if self.stop == "answered" else None


class Grade(Record):
    scores: dict[str, float]
    reward: float
    passed: bool


@dataclass(frozen=True)
class Trial:
    """One attempt at a task. After a fault it has no grade, which is not a grade of zero."""

    task: Task
    trajectory: Trajectory | None
    grade: Grade | None
    tokens: Tokens | None = None  # only on fresh rollouts


def normalised(text: str) -> str:
    """The form in which two texts count as the same."""
    return " ".join(text.casefold().split())
