"""A version of the agent, and the record of a stage that offered one to the gate."""

from typing import Literal

from rinr.scores import Change
from rinr_core.schema import Record
from rl.records import Trained

StageName = Literal["harness", "retiring skills", "rejection sampling", "grpo", "warm start", "grpo after warm start"]


class Version(Record):
    policy: str
    harness: str


class Stage(Record):
    cycle: int
    name: StageName
    candidate: Version
    gate: Change | None  # None if the stage changed nothing
    kept: bool
    trained: Trained | None = None
