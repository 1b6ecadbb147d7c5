"""The fixed conditions of one stage, under which any two harnesses can be compared."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from rinr_core.files import seed_from
from rinr_core.harness import Harness
from rinr_core.models.protocols import Policy
from rinr_core.records import Task, Trial
from tasks_harbor.splits import Group
from tasks_harbor.trials import TrialRunner

TASKS_A_GROUP = 4


class Run(NamedTuple):
    harness: Harness
    task: Task
    repeat: int = 0  # picks the seed; a greedy run is the same in every repeat


class Draw(NamedTuple):
    group: Group
    repeat: int = 0


class Pair(NamedTuple):
    """A group's mean rewards, over its tasks that were graded on both sides."""

    group: Group
    parent: float
    candidate: float

    @property
    def gain(self) -> float:
        return self.candidate - self.parent


@dataclass(frozen=True)
class Rig:
    """Seeds and order do not depend on the harness, so what the parent did for one candidate serves the next."""

    runner: TrialRunner
    policy: Policy
    temperature: float
    seed: int

    def run(self, runs: Sequence[Run]) -> list[Trial]:
        harnesses, tasks = [run.harness for run in runs], [run.task for run in runs]
        seeds = [seed_from(self.seed, run.task.id, run.repeat) for run in runs]
        return self.runner.run_trials(self.policy, harnesses, tasks, seeds, temperature=self.temperature)

    def shuffled(self, groups: Iterable[Group]) -> list[Group]:
        return sorted(groups, key=lambda group: seed_from(self.seed, group[0].id))

    def differ(self, parent: Harness, candidate: Harness, task: Task) -> bool:
        return self.runner.grounds.view(parent, task) != self.runner.grounds.view(candidate, task)

    def in_scope(self, parent: Harness, candidate: Harness, groups: Iterable[Group]) -> Iterator[Group]:
        """Of each group, a few tasks that can tell the two apart. However many it has, it is one observation."""
        touched = ((task for task in group if self.differ(parent, candidate, task)) for group in groups)
        return filter(None, (tuple(islice(tasks, TASKS_A_GROUP)) for tasks in touched))

    def pairs(self, parent: Harness, candidate: Harness, draws: Sequence[Draw]) -> list[Pair]:
        runs = [Run(side, task, repeat) for group, repeat in draws for task in group for side in (parent, candidate)]
        grades = (trial.grade for trial in self.run(runs))
        pairs = []
        for group, _ in draws:
            both = [(next(grades), next(grades)) for _ in group]
            if graded := [(old.reward, new.reward) for old, new in both if old and new]:
                pairs.append(Pair(group, *map(fmean, zip(*graded, strict=True))))
        return pairs
