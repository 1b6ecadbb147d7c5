"""What the workspace stores: conversations and their turns, the versions that serve them, and the cycles between."""

import time
from typing import Any, Literal

from pydantic import Field

from rinr.scores import Change
from rinr_core.agent.history import Past
from rinr_core.records import Stop
from rinr_core.schema import Record

Status = Stop | Literal["running", "stopped", "failed", "interrupted"]
Standing = Literal["live", "canary", "former", "refused", "rolled back"]


class Use(Record):
    """Of the sandbox, by one call."""

    cpu_seconds: float
    memory_mb: float  # the peak so far of its largest process


class Step(Record):
    """A call that the model made, or something that the harness did before the model ran."""

    by: Literal["model", "harness"]
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    words: str = ""  # that came before the call
    result: str | None = None  # None while it runs
    failed: bool = False
    seconds: float = 0.0
    use: Use | None = None


class Opinion(Record, str_strip_whitespace=True):
    """What a person says of an answer, and of the task that it makes."""

    rating: Literal[-1, 0, 1] = 0
    correction: str = Field("", max_length=8000)  # the right answer; it becomes the task's reference
    criteria: str = Field("", max_length=8000)  # one to a line, in place of those that rinr drew up for the judge
    dropped: bool = False  # it is to make no task


class Turn(Record):
    conversation: str
    number: int  # from 1
    text: str
    files: tuple[str, ...] = ()  # uploads that came with it
    notes: str = ""  # what the harness has added to the text
    topic: str = ""  # the text by which its skills and tools were chosen
    skills: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    answer: str = ""
    status: Status = "running"
    problem: str | None = None  # why it failed
    opinion: Opinion = Opinion()
    transcript: str = ""  # a hash by which an API client's next request finds it
    is_capped: bool = False  # the client allowed fewer tokens than the server does
    read: int = 0  # tokens
    generated: int = 0
    compactions: int = 0
    started: float = Field(default_factory=time.time)
    seconds: float = 0.0

    @property
    def request(self) -> str:
        return f"{self.text}\n\n{self.notes}".strip()

    @property
    def went_badly(self) -> bool | None:
        """None if it was cut short, which says nothing of a version."""
        is_cut_short = self.status in ("running", "stopped", "interrupted") or (
            self.status == "tokens" and self.is_capped
        )
        return self.is_disputed or (None if is_cut_short else self.status != "answered")

    @property
    def is_disputed(self) -> bool:
        return self.opinion.rating < 0 or self.opinion.correction not in ("", self.answer.strip())


class Conversation(Record):
    id: str
    version: int  # it never changes
    title: str = ""
    private: bool = False  # kept out of learning
    code: bool = False  # the agent has a sandbox even without uploads
    system: str = ""  # an API client's own instructions
    pending: tuple[str, ...] = ()  # uploads that wait for the next message
    troubled: bool | None = None  # whether any answer went badly; None until one has told
    purging: bool = False
    changed: float = Field(default_factory=time.time)


class Memory(Record):
    """A conversation as the model will see it, but for the harness, which is chosen for each request."""

    past: Past = Field(default_factory=list)


class Gate(Record):
    """A version against the one that was live, paired on the gate split."""

    against: int
    overall: Change
    families: dict[str, Change]
    refusal: str | None


class Release(Record):
    """A version of the agent in the workspace."""

    number: int  # 1 is the run's final agent
    weights: str | None  # a folder, from the run's; None is the model that the run started from
    harness: str
    standing: Standing
    why: str
    cycle: int | None = None  # that made it
    gate: Gate | None = None
    replaced: int | None = None  # the version that a roll-back returns to
    made: float = Field(default_factory=time.time)


class Lesson(Record):
    """One cycle of learning from the conversations."""

    number: int
    parent: int  # the version that it starts from
    state: Literal["running", "done", "failed", "abandoned"] = "running"
    news: str = "Starting"  # its stage, or how it ended
    tasks: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # by conversation
    in_train: tuple[str, ...] = ()  # conversations
    started: float = Field(default_factory=time.time)


class Purged(Record):
    tasks: int
    cycles: tuple[int, ...]  # whose trials were deleted
    skills: tuple[str, ...]  # and other parts of harnesses, which are now as version 1 has them
    weights: tuple[str, ...]  # folders that were trained on it, and are still there
    versions: tuple[int, ...]  # that have such weights
