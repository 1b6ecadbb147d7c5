"""The screen: candidates run side by side on a few train tasks, and the laggards drop out.

It only picks the one candidate that dev will test, so it needs no guarantee, and a race spends alpha once.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean

from harness_evolution.rig import Rig, Run
from harness_evolution.settings import EvolveSettings
from harness_evolution.survey import Survey
from rinr_core.harness import Harness
from rinr_core.paired import winning_chance
from rinr_core.records import Task
from tasks_harbor.splits import without_quoted

SCREEN_TASKS = 12
MOST_SEARCHED = 2000  # train tasks, for those that an edit touches
HOPELESS, PROMISING = 0.15, 0.5  # chances to win on dev


@dataclass
class Runner:
    harness: Harness
    ahead: list[Task]
    gains: list[float] = field(default_factory=list)
    chance: float = HOPELESS  # an edit that touches no train task may still touch dev

    @property
    def is_out(self) -> bool:
        return self.chance < HOPELESS

    @property
    def is_ready(self) -> bool:
        return not self.is_out and (self.chance >= PROMISING or not self.ahead)


def screen(
    rig: Rig, survey: Survey, incumbent: Harness, candidates: Sequence[Harness], settings: EvolveSettings
) -> list[Runner]:
    """Runs until some candidate is ready for dev, or all are out."""
    runners = [Runner(harness, _course(rig, survey, incumbent, harness)) for harness in candidates]
    lap = settings.batch
    while not any(r.is_ready and r.gains for r in runners) and (
        running := [r for r in runners if r.ahead and not r.is_out]
    ):
        laps = [(runner, task) for runner in running for task in runner.ahead[:lap]]
        baselines = {task.id: survey.rewards(incumbent, task) for _, task in laps}
        unwatched = [Run(incumbent, task) for _, task in laps if not baselines[task.id]]
        trials = rig.run([*(Run(runner.harness, task) for runner, task in laps), *unwatched])
        baselines |= {trial.task.id: [trial.grade.reward] for trial in trials[len(laps) :] if trial.grade}
        for (runner, task), trial in zip(laps, trials, strict=False):
            if trial.grade and baselines[task.id]:
                runner.gains.append(trial.grade.reward - fmean(baselines[task.id]))
        for runner in running:
            del runner.ahead[:lap]
            runner.chance = winning_chance(runner.gains, settings.pairs, settings.alpha)
    return runners


def _course(rig: Rig, survey: Survey, incumbent: Harness, candidate: Harness) -> list[Task]:
    """Watched tasks come first, as the incumbent has run on them. A candidate that waits meets the same ones again."""
    panel, quoted = survey.panel, candidate.quoted_requests()
    random.Random(incumbent.id).shuffle(panel)
    panel.sort(key=lambda task: task.id not in survey.observations)
    touched = (
        task for task in (*panel, *survey.tasks[len(panel) : MOST_SEARCHED]) if rig.differ(incumbent, candidate, task)
    )
    return list(islice((task for task in touched if without_quoted([(task,)], quoted)), SCREEN_TASKS))
