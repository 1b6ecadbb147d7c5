"""summary.json: all that a finished run has to say. The report is drawn from it alone."""

from pydantic import Field

from harness_evolution.records import Candidate, Ending, Feedback, Worth
from rinr.evaluation import Evaluation
from rinr.scores import Score
from rinr.versions import Stage, Version
from rinr_core.budgets import Spent
from rinr_core.schema import Record
from rl.curriculum.records import Overview
from rl.records import Update
from tasks_harbor.sources import Intake


class Headline(Record):
    n: int
    before: float
    after: float
    fixed: int
    broken: int
    p_value: float


class Cycle(Record):
    cycle: int
    edits: list[Candidate]
    diffs: list[str]  # one for each edit
    feedback: list[Feedback]
    ended: Ending | None  # why the search did
    updates: list[Update]
    stages: list[Stage]
    curriculum: list[Overview] = Field(default_factory=list)  # one for each GRPO stage


class Summary(Record):
    test: Headline
    model: str
    device: str
    seed: int
    intake: Intake
    splits: dict[str, int]  # tasks in each
    start: Version
    final: Version
    start_gate: Score | None
    cycles: list[Cycle]
    skills: list[Worth]  # of the final version
    evaluation: Evaluation
    spent: Spent
    budget_spent: str | None  # the budget that ended learning early
