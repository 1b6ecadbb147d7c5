"""What a reflector is, and all that it may see: no reference, and no dev or test item."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from harness_evolution.edits import Edit, EditKind
from harness_evolution.records import Candidate, Feedback, Proposal
from rinr_core.harness import Example, Harness
from rinr_core.records import Message, Stop
from rinr_core.schema import Record

Criteria = tuple[str, ...]  # their names
TASKS_A_KIND = 8  # on average


def are_kinds(criteria: Collection[Criteria]) -> bool:
    """Whether these sort their tasks into kinds. Those that were written for each task sort nothing."""
    return len(set(criteria)) * TASKS_A_KIND <= len(criteria)


class Observation(Record):
    """A train trajectory, with the names and scores of its criteria."""

    task: str
    request: str
    turns: tuple[Message, ...]
    scores: dict[str, float]
    reward: float
    passed: bool
    stop: Stop
    skills: tuple[str, ...]  # those that were in its prompt

    @property
    def example(self) -> Example | None:
        """The trajectory as a worked example, if it is flawless."""
        stumbled = any(turn.role == "tool" and turn.text.startswith("Error:") for turn in self.turns)
        flawless = self.stop == "answered" and min(self.scores.values()) == 1 and not stumbled
        return (Message(role="user", text=self.request), *self.turns) if flawless else None


class Demonstration(Record):
    """A train task that was released with its worked solution."""

    example: Example
    criteria: Criteria


@dataclass(frozen=True)
class Briefing:
    harness: Harness
    tools: Sequence[str]  # their lines in the prompt
    current: Sequence[Observation]  # under this harness and policy
    focus: Sequence[Observation]  # those of `current` that this edit is to be about
    earlier: Sequence[Observation]
    requests: Mapping[str, Criteria]  # more train requests, to draw a scope by
    demonstrations: Sequence[Demonstration]
    feedback: Sequence[Feedback]
    history: Sequence[Candidate]  # their evidence holds totals only
    kinds: Sequence[EditKind]  # those that are wanted
    by_meaning: bool  # whether scopes may use the sentence encoder
    objection: Callable[[Edit], str | None]  # why an edit would be refused
    seed: int
    refused: tuple[Proposal, str] | None = None  # on a repair: the first try, and what is wrong with it

    def kind(self, criteria: Iterable[str]) -> Criteria:
        return tuple(criteria) if self._has_kinds else ()

    @cached_property
    def _has_kinds(self) -> bool:
        return are_kinds(self.requests.values())


class Reflector(Protocol):
    async def propose(self, briefing: Briefing) -> Proposal | None:
        """One edit, or None if there is nothing left to try. Raises Fault if it could not answer."""
