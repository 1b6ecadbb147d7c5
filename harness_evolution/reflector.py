"""What a reflector is, and all that it may see: no reference, and no dev or test item."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from harness_evolution.acceptance import Evidence
from harness_evolution.edits import Edit
from rinr_core.harness import Example, Harness
from rinr_core.records import Message
from rinr_core.schema import Record


class Observation(Record):
    """A train trajectory, with the names and scores of its criteria."""

    request: str
    turns: tuple[Message, ...]
    scores: dict[str, float]
    passed: bool
    finished: bool
    skills: tuple[str, ...]  # those that were in its prompt


class Demonstration(Record):
    """A train task that was released with its worked solution."""

    example: Example
    criteria: tuple[str, ...]


class Proposal(Record):
    edit: Edit
    reason: str


@dataclass(frozen=True)
class Briefing:
    harness: Harness
    current: Sequence[Observation]  # under this harness and policy
    earlier: Sequence[Observation]
    demonstrations: Sequence[Demonstration]
    history: Sequence[tuple[Edit, Evidence]]  # evidence holds dev totals only
    seed: int


class Reflector(Protocol):
    def propose(self, briefing: Briefing) -> Proposal | None:
        """One edit, or None if there is nothing left to try."""
