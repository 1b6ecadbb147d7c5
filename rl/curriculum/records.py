"""What the curriculum writes to the journal."""

from typing import Literal

from pydantic import Field

from rinr_core.records import Task
from rinr_core.schema import Record

# As in the stall watch, a task is mixed if its rewards differ, because only such a group has a gradient.
Difficulty = Literal["mixed", "routine", "unsolved"]
Way = Literal["swapped", "chained", "proposed", "reworded"]


class Overview(Record):
    """A plan in figures."""

    probed: dict[Difficulty, int] = Field(default_factory=dict)
    variants: dict[Way, int] = Field(default_factory=dict)
    dropped: dict[str, int] = Field(default_factory=dict)  # drafts of variants, by reason
    retired: int = 0
    groups: int = 0
    distinct: int = 0  # tasks among those groups
    unused: str | None = None  # why the stage gets all train tasks alike


class Plan(Record):
    overview: Overview
    measured: dict[str, Difficulty] = Field(default_factory=dict)
    variants: tuple[Task, ...] = ()
    drawn: tuple[str, ...] = ()  # a task for each group of the stage
