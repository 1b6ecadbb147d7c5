"""Watching the policy on train: what the reflector learns from, and the baseline that the screen compares with."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

from harness_evolution.privacy import criterion_names
from harness_evolution.reflector import Criteria, Observation, are_kinds
from harness_evolution.rig import Rig, Run
from rinr_core.harness import Harness
from rinr_core.records import Task, Trial
from rinr_core.rotation import in_turn
from tasks_harbor.grounds import View
from tasks_harbor.splits import Group, tasks_in

SCOPE_REQUESTS = 400
FAILURES_WANTED, SCOUTED_AT_ONCE, PANELS_SCOUTED = 2, 16, 4


class Survey:
    """It goes round a fixed panel of tasks, so that only those which an edit touched have to run again."""

    def __init__(self, rig: Rig, train: Sequence[Group], size: int) -> None:
        self._rig, self._size = rig, size
        self.tasks = list(in_turn(rig.shuffled(train)))
        self._by_id = {task.id: task for task in self.tasks}
        self._families = _families(self.tasks)
        self._trials: dict[str, dict[View, list[Trial]]] = defaultdict(lambda: defaultdict(list))
        self._looks = 0
        self.observations: dict[str, Observation] = {}  # the latest of each task

    @property
    def panel(self) -> list[Task]:
        return self.tasks[: self._size]

    @cached_property
    def requests(self) -> dict[str, Criteria]:
        return {task.request: tuple(criterion_names(task).values()) for task in self.tasks[:SCOPE_REQUESTS]}

    def keep_only(self, train: Sequence[Group]) -> None:
        kept = {task.id for task in tasks_in(train)}
        self.tasks = [task for task in self.tasks if task.id in kept]

    def next_in_panel(self, count: int) -> list[Task]:
        panel, start = self.panel, self._looks
        self._looks += count
        return [panel[at % len(panel)] for at in range(start, start + min(count, len(panel)))]

    def least_edited(self, count: int, edited: Iterable[str]) -> list[Task]:
        """Tasks of the family that the fewest edits were about, those not yet watched first."""
        edits = self._by_family(edited)
        family = min((self._families[task.id] for task in self.tasks), key=edits.__getitem__)
        tasks = [task for task in self.tasks if self._families[task.id] == family]
        return sorted(tasks, key=lambda task: task.id in self.observations)[:count]

    def scouted(self, harness: Harness, tasks: Sequence[Task]) -> tuple[str, ...]:
        """Run these tasks, and more if too few fail to learn from. Gives those that were graded, to be watched."""
        trials, asked = self._run(harness, tasks), {task.id for task in tasks}
        rewards = {seen.task: seen.reward for seen in self.current(harness)}
        more = [
            task
            for task in self.tasks[: PANELS_SCOUTED * self._size]
            if task.id not in rewards and task.id not in asked
        ]
        while True:
            rewards |= {trial.task.id: trial.grade.reward for trial in trials if trial.grade}
            if not more or sum(reward < 1 for reward in rewards.values()) >= FAILURES_WANTED:
                return tuple(trial.task.id for trial in trials)
            trials += self._run(harness, more[:SCOUTED_AT_ONCE])
            del more[:SCOUTED_AT_ONCE]

    def watch(self, harness: Harness, tasks: Sequence[str]) -> list[Trial]:
        for trial in (trials := self._run(harness, [self._by_id[task] for task in tasks])):
            self._under(harness, trial.task).append(trial)
            self.observations[trial.task.id] = observed(trial, harness)
        return trials

    def rewards(self, harness: Harness, task: Task) -> list[float]:
        watched = self._under(harness, task) if task.id in self._trials else ()
        return [trial.grade.reward for trial in watched if trial.grade]

    def current(self, harness: Harness) -> list[Observation]:
        watched = (self._under(harness, task) for task in self.tasks if task.id in self._trials)
        return [observed(trials[-1], harness) for trials in watched if trials]

    def focus(self, seen: Sequence[Observation], edited: Iterable[str]) -> list[Observation]:
        """The family that a race is about. Attention follows lost reward, and moves on with each edit."""
        families, edits = defaultdict(list), self._by_family(edited)
        for observation in seen:
            families[self._families[observation.task]].append(observation)
        lost = {family: sum(1 - observation.reward for observation in found) for family, found in families.items()}
        return families[max(families, key=lambda family: lost[family] / (1 + edits[family]), default=None)]

    def _run(self, harness: Harness, tasks: Sequence[Task]) -> list[Trial]:
        # Repeat 0 is the screen's.
        runs = [Run(harness, task, 1 + len(self._under(harness, task))) for task in tasks]
        return [trial for trial in self._rig.run(runs) if trial.grade]

    def _by_family(self, tasks: Iterable[str]) -> Counter[Hashable]:
        return Counter(self._families.get(task) for task in tasks)

    def _under(self, harness: Harness, task: Task) -> list[Trial]:
        return self._trials[task.id][self._rig.runner.grounds.view(harness, task)]


def _families(tasks: Sequence[Task]) -> dict[str, Hashable]:
    """These only steer attention. A family that is the answer does not count: a group of tasks would give it away."""
    names = {task.id: tuple(criterion.name for criterion in task.rubric) for task in tasks}
    by_criteria = are_kinds(names.values())
    return {task.id: (task.family != task.reference and task.family, by_criteria and names[task.id]) for task in tasks}


def observed(trial: Trial, harness: Harness) -> Observation:
    assert trial.trajectory and trial.grade
    task, names = trial.task, criterion_names(trial.task)
    scores = trial.grade.scores
    return Observation(
        task=task.id,
        request=task.request,
        turns=trial.trajectory.messages,
        # A package's own verifier names its own scores.
        scores={names.get(name, name): scores[name] for name in dict.fromkeys([*names, *scores]) if name in scores},
        reward=trial.grade.reward,
        passed=trial.grade.passed,
        stop=trial.trajectory.stop,
        skills=tuple(skill.name for skill in harness.skills_for(task.request)),
    )
