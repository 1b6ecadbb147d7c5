"""The search: watch the policy on train, let the reflector propose one edit, and let dev decide."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Literal

from pydantic import Field

from harness_evolution.acceptance import Evidence, mean_test, regressed, sequential_test
from harness_evolution.edits import InvalidEdit, applied
from harness_evolution.reflector import Briefing, Demonstration, Observation, Proposal, Reflector
from rinr_core.errors import BudgetSpent
from rinr_core.files import seed_from
from rinr_core.harness import Harness
from rinr_core.journal import Journal
from rinr_core.models.protocols import Policy
from rinr_core.records import Task, Trial
from rinr_core.schema import Record
from rinr_core.store import RunStore
from tasks_harbor.splits import Group, tasks_in, without_quoted
from tasks_harbor.trials import TrialRunner

REGRESSION_GROUPS = 24


class EvolveSettings(Record):
    steps: int = Field(6, ge=0)
    survey: int = Field(96, gt=0)
    demonstrations: int = Field(30, ge=0)
    acceptance: Literal["sequential", "mean"] = "sequential"
    alpha: float = Field(0.05, gt=0, lt=1)


class Step(Record):
    """One turn of the search. It has no proposal if the reflector had nothing left to try."""

    cycle: int
    number: int
    parent: str
    candidate: str | None = None
    proposal: Proposal | None = None
    evidence: Evidence | None = None
    solved: tuple[str, ...] = ()  # dev tasks that the harness which stays was seen to solve

    @property
    def accepted(self) -> bool:
        return self.evidence is not None and self.evidence.verdict == "accepted"


class Evolved(Record):
    harness: str
    budget_spent: str | None = None


@dataclass
class Search:
    settings: EvolveSettings
    reflector: Reflector
    demonstrations: Sequence[Demonstration]
    train: list[Group]  # shrinks as skills quote it
    dev: Sequence[Group]
    runner: TrialRunner
    store: RunStore
    journal: Journal
    seed: int
    steps: list[Step] = field(default_factory=list)
    _surveyed: dict[str, Observation] = field(default_factory=dict)

    def evolve(self, policy: Policy, harness: Harness, cycle: int) -> Evolved:
        self.train = without_quoted(self.train, (shown.example[0].text for shown in self.demonstrations))
        spent = None
        try:
            for number in range(1, self.settings.steps + 1):
                # Outside the journal: on a resume these come from the cache, and restore what the reflector knew.
                current = self._survey(policy, harness, cycle)
                attempt = partial(self._step, policy, harness, current, cycle, number)
                self.steps.append(step := self.journal.once(f"cycle {cycle}/edit {number}", Step, attempt))
                if not step.proposal:
                    break
                if step.accepted and step.candidate:
                    harness = self.store.harness(step.candidate)
                    self.train = without_quoted(self.train, harness.quoted_requests())
        except BudgetSpent as error:
            spent = str(error)
        result = Evolved(harness=self.store.save_harness(harness), budget_spent=spent)
        return self.journal.once(f"cycle {cycle}/harness", Evolved, lambda: result)

    def _survey(self, policy: Policy, harness: Harness, cycle: int) -> list[Observation]:
        """The same train tasks all through a stage, so that only those which an edit touched run again."""
        tasks = sorted(tasks_in(self.train), key=lambda task: seed_from(self.seed, "survey", cycle, task.id))
        current = {
            trial.task.id: Observation(
                request=trial.task.request,
                turns=trial.trajectory.messages,
                scores=trial.grade.scores,
                passed=trial.grade.passed,
                finished=trial.trajectory.stop == "answered",
                skills=tuple(skill.name for skill in harness.skills_for(trial.task.request)),
            )
            for trial in self.runner.run_trials(policy, harness, tasks[: self.settings.survey])
            if trial.trajectory and trial.grade
        }
        self._surveyed |= current
        return list(current.values())

    def _step(self, policy: Policy, parent: Harness, current: list[Observation], cycle: int, number: int) -> Step:
        self.runner.ledger.require(0)
        seed = seed_from(self.seed, "edit", cycle, number)
        history = [(step.proposal.edit, step.evidence) for step in self.steps if step.proposal and step.evidence]
        requests = {seen.request for seen in current}
        earlier = [seen for seen in self._surveyed.values() if seen.request not in requests]
        step = partial(Step, cycle=cycle, number=number, parent=self.store.save_harness(parent))
        proposal = self.reflector.propose(Briefing(parent, current, earlier, self.demonstrations, history, seed))
        if not proposal:
            return step()
        try:
            candidate = applied(proposal.edit, parent)
        except InvalidEdit as problem:
            return step(proposal=proposal, evidence=Evidence(verdict="invalid", problem=str(problem)))
        evidence, solved = self._compare(policy, parent, candidate, seed)
        return step(candidate=self.store.save_harness(candidate), proposal=proposal, evidence=evidence, solved=solved)

    def _compare(
        self, policy: Policy, parent: Harness, candidate: Harness, seed: int
    ) -> tuple[Evidence, tuple[str, ...]]:
        solved_by_parent: set[str] = set()
        solved_by_candidate: set[str] = set()

        def pairs(groups: Sequence[Group], temperature: float = 0.0) -> list[tuple[float, float]]:
            tasks = tasks_in(groups)
            seeds = [seed_from(seed, task.id) for task in tasks]
            sides = [
                self.runner.run_trials(policy, h, tasks, seeds, temperature=temperature) for h in (parent, candidate)
            ]
            for solved, trials in zip((solved_by_parent, solved_by_candidate), sides, strict=True):
                solved.update(trial.task.id for trial in trials if trial.grade and trial.grade.passed)
            return _paired_rewards(groups, *sides)

        groups, alpha = self._in_scope(parent, candidate, seed), self.settings.alpha
        if self.settings.acceptance == "mean":
            evidence = mean_test(groups, pairs)
        elif (evidence := sequential_test(groups, pairs, alpha)).verdict == "accepted":
            before = solved_by_parent.union(*(step.solved for step in self.steps))
            at_risk = [kept for group in groups if (kept := tuple(task for task in group if task.id in before))]
            at_risk = at_risk[:REGRESSION_GROUPS]
            verdict = "regression" if regressed(at_risk, partial(pairs, temperature=1.0), alpha) else "accepted"
            evidence = evidence.model_copy(update={"verdict": verdict, "regression_pairs": len(at_risk)})
        return evidence, tuple(sorted(solved_by_candidate if evidence.verdict == "accepted" else solved_by_parent))

    def _in_scope(self, parent: Harness, candidate: Harness, seed: int) -> list[Group]:
        """The dev tasks whose prompt the edit changes, by group, in an order that is new for each edit."""

        def changes(task: Task) -> bool:
            return self.runner.grounds.opening(parent, task) != self.runner.grounds.opening(candidate, task)

        groups = [kept for group in self.dev if (kept := tuple(task for task in group if changes(task)))]
        return random.Random(seed).sample(groups, len(groups))


def _paired_rewards(groups: Sequence[Group], parent: list[Trial], candidate: list[Trial]) -> list[tuple[float, float]]:
    rewards = {
        a.task.id: (a.grade.reward, b.grade.reward)
        for a, b in zip(parent, candidate, strict=True)
        if a.grade and b.grade
    }
    graded = ([rewards[task.id] for task in group if task.id in rewards] for group in groups)
    return [(fmean(a for a, _ in pairs), fmean(b for _, b in pairs)) for pairs in graded if pairs]
