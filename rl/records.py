"""What the outer loop writes to the journal."""

from typing import Literal

from rinr_core.schema import Record


class Update(Record):
    """What one update's rollouts were like."""

    cycle: int
    number: int
    reward: float | None
    passed: float | None
    groups: int
    mixed: int  # groups whose rewards differ: the only ones that teach anything
    stuck: int  # groups that all fail with one reward
    ungraded: int
    answers: dict[str, int]  # how often the most common answers were given
    due: dict[str, int]  # how often those were right
    answered: int
    sampler_gap: float | None = None


class Alarm(Record):
    kind: Literal["collapse", "no signal", "solved", "diverged"]
    why: str

    @property
    def stalled(self) -> bool:
        return self.kind in ("collapse", "no signal")


class Trained(Record):
    policy: str
    updates: int
    alarm: Alarm | None = None
    budget_spent: str | None = None


class Sampled(Record):
    """What rejection sampling found."""

    rollouts: int
    tasks: int
    solved: int
    kept: int


class WarmStep(Record):
    cycle: int
    number: int
    loss: float
