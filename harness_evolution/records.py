"""What the search writes down. Each candidate names its parent, so together they are the tree of all versions."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from harness_evolution.edits import Edit
from rinr_core.schema import Record

Verdict = Literal[
    "accepted",
    "invalid",
    "screened out",
    "waiting",  # it passed the screen, and stays in the race
    "outrun",  # an edit of the same part beat it on train, or was accepted first
    "no gain",
    "too little dev data",
    "regression",
    "declined",  # by a person
    "retired",  # the deletion of a skill that no longer pays for its tokens
]
Ending = Literal["steps", "plateau", "nothing to try", "budget"]
Direction = Literal["another family", "another kind of edit", "an earlier branch"]


class Citation(Record):
    task: str  # a train task's id
    shows: str = ""


class Proposal(Record):
    edit: Edit
    reason: str
    cited: tuple[Citation, ...] = ()
    predicted_gain: float | None = Field(ge=-1, le=1)  # in mean reward where the edit applies; None for a retirement


class Evidence(Record):
    verdict: Verdict
    screened: int = 0  # train tasks
    screen_gain: float | None = None
    in_scope: int = 0  # dev groups
    pairs: int = 0
    parent: float | None = None
    candidate: float | None = None
    e_value: float | None = None
    pairs_needed: int | None = None
    regression_pairs: int = 0
    problem: str | None = None

    @property
    def gain(self) -> float | None:
        """On dev, or else on the screen's train tasks."""
        return self.screen_gain if self.parent is None or self.candidate is None else self.candidate - self.parent


class Candidate(Record):
    number: int  # in the run, from 1
    cycle: int
    exploring: Direction | None = None
    proposal: Proposal
    parent: str
    harness: str | None = None  # None if the edit is invalid
    repaired: str | None = None  # what was wrong with the reflector's first try
    evidence: Evidence

    @property
    def accepted(self) -> bool:
        return self.evidence.verdict in ("accepted", "retired")

    @property
    def is_proposed(self) -> bool:
        """By the reflector. A retirement is the search's own doing."""
        return self.proposal.predicted_gain is not None


class Finding(Record):
    quote: str  # the user's words, checked against the dialogue
    about: Literal["format", "method", "scope", "correctness", "satisfied"]
    lesson: str


class Feedback(Record):
    task: str
    source: Literal["simulated", "real"]
    findings: tuple[Finding, ...]
    unquoted: int = 0  # findings that were dropped, because no user said their quote


class Watched(Record):
    tasks: tuple[str, ...]


class Step(Record):
    """One race. It has no candidates if the reflector had nothing left to try."""

    cycle: int
    number: int
    incumbent: str
    exploring: Direction | None = None
    feedback: tuple[Feedback, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    unanswered: int = 0  # requests for an edit that got no usable reply

    @property
    def winner(self) -> Candidate | None:
        return next((candidate for candidate in self.candidates if candidate.accepted), None)


class Evolved(Record):
    harness: str
    ended: Ending
    budget_spent: str | None = None


class Worth(Record):
    """What a skill adds to the mean reward of the dev groups that get it, with a 95% interval."""

    skill: str
    tokens: int
    groups: int
    gain: float
    low: float
    high: float
    retired: bool = False


class Review(Record):
    """Each skill left out in turn."""

    cycle: int
    harness: str  # without the skills that were retired
    skills: tuple[Worth, ...]
    retirements: tuple[Candidate, ...] = ()
    budget_spent: str | None = None


def latest(candidates: Iterable[Candidate]) -> list[Candidate]:
    """A candidate that waits is in several races. This is the last word on each."""
    return list({candidate.number: candidate for candidate in candidates}.values())
