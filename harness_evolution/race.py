"""The screen: candidates run side by side on a few train tasks, and the laggards drop out.

It only picks the one candidate that dev will test, so it needs no guarantee, and a race spends alpha once.
Rivals for one part of the harness meet here, because dev can seldom prove that the best beats the second best.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean

from harness_evolution.records import Verdict
from harness_evolution.rig import Rig, Run
from harness_evolution.settings import EvolveSettings
from harness_evolution.survey import Survey
from rinr_core.harness import Harness
from rinr_core.paired import winning_chance
from rinr_core.records import Task
from tasks_harbor.splits import without_quoted

SCREEN_TASKS, FINAL_TASKS = 12, 32
MOST_SEARCHED = 2000  # train tasks, for those that an edit touches
HOPELESS, PROMISING = 0.15, 0.5  # chances to win on dev


@dataclass
class Runner:
    harness: Harness
    part: str  # of the harness that it changes
    ahead: list[Task] = field(default_factory=list)
    gains: list[float] = field(default_factory=list)
    chance: float = HOPELESS  # an edit that touches no train task may still touch dev
    is_beaten: bool = False  # in a final

    @property
    def is_out(self) -> bool:
        return self.chance < HOPELESS

    @property
    def verdict(self) -> Verdict:
        return "screened out" if self.is_out else "outrun" if self.is_beaten else "waiting"

    @property
    def is_ready(self) -> bool:
        return not self.is_out and (self.chance >= PROMISING or not self.ahead)


def screen(
    rig: Rig, survey: Survey, incumbent: Harness, runners: Sequence[Runner], settings: EvolveSettings
) -> Runner | None:
    """Runs until there is a leader for dev, or all are out."""
    for runner in runners:
        runner.ahead = list(islice(_course(rig, survey, incumbent, [runner]), SCREEN_TASKS))
    while running := _running(runners):
        laps = [(runner, task) for runner in running for task in runner.ahead[: settings.batch]]
        baselines = {task.id: survey.rewards(incumbent, task) for _, task in laps}
        unwatched = rig.run([Run(incumbent, task) for _, task in laps if not baselines[task.id]])
        baselines |= {trial.task.id: [trial.grade.reward] for trial in unwatched if trial.grade}
        # A task that cannot be graded would fail once for each rival, and so stop the run.
        laps = [(runner, task) for runner, task in laps if baselines[task.id]]
        for (runner, task), trial in zip(laps, rig.run([Run(r.harness, task) for r, task in laps]), strict=True):
            if trial.grade:
                runner.gains.append(trial.grade.reward - fmean(baselines[task.id]))
        for runner in running:
            del runner.ahead[: settings.batch]
            runner.chance = winning_chance(runner.gains, settings.pairs, settings.alpha)
    if not (ready := sorted((runner for runner in runners if runner.is_ready), key=lambda runner: -runner.chance)):
        return None
    rivals = [runner for runner in ready if runner.part == ready[0].part and runner.chance >= PROMISING]
    if len(rivals) < 2:
        return ready[0]
    winner = _final(rig, rivals, list(islice(_course(rig, survey, incumbent, rivals), FINAL_TASKS)), settings.batch)
    for rival in rivals:
        rival.is_beaten = rival is not winner
    return winner


def _running(runners: Sequence[Runner]) -> list[Runner]:
    """Once an edit is ready, only its rivals go on."""
    parts = {runner.part for runner in runners if runner.is_ready and runner.gains}
    return [r for r in runners if not r.is_out and not r.is_ready and (not parts or r.part in parts)]


def _final(rig: Rig, rivals: Sequence[Runner], course: Sequence[Task], lap: int) -> Runner:
    """The rival that loses least reward over the course. Only the one ahead runs on, so most need not finish."""
    lost, done = [0.0] * len(rivals), [0] * len(rivals)
    while done[at := min(range(len(rivals)), key=lambda at: (lost[at], -done[at]))] < len(course):
        trials = rig.run([Run(rivals[at].harness, task) for task in course[done[at] : done[at] + lap]])
        lost[at] += sum(1 - trial.grade.reward for trial in trials if trial.grade)
        done[at] += lap
    return rivals[at]


def _spread(rewards: Sequence[float]) -> float:
    mean = fmean(rewards or [0.0])
    return fmean([(reward - mean) ** 2 for reward in rewards] or [0.0])


def _course(rig: Rig, survey: Survey, incumbent: Harness, runners: Sequence[Runner]) -> Iterator[Task]:
    """Watched tasks come first, as the incumbent has run on them, and of those the ones that could go either way."""
    panel, quoted = survey.panel, [request for runner in runners for request in runner.harness.quoted_requests()]
    random.Random(incumbent.id).shuffle(panel)
    panel.sort(key=lambda task: (task.id not in survey.observations, -_spread(survey.rewards(incumbent, task))))
    for task in (*panel, *survey.tasks[len(panel) : MOST_SEARCHED]):
        if any(rig.differ(incumbent, runner.harness, task) for runner in runners) and without_quoted([(task,)], quoted):
            yield task
