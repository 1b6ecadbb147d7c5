"""The search: watch the policy on train, race the reflector's edits there, and let dev decide on the leader.

Each step goes through the journal. What is watched comes from the cache on a resume, and restores what was known.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from harness_evolution import exploration
from harness_evolution.acceptance import confirm
from harness_evolution.bounds import Bounds
from harness_evolution.edits import Edit, InvalidEdit, target
from harness_evolution.feedback import Listener
from harness_evolution.proposing import ask
from harness_evolution.race import Runner, screen
from harness_evolution.records import Candidate, Direction, Evidence, Evolved, Feedback, Step, Verdict, Watched, latest
from harness_evolution.reflector import Briefing, Observation, Reflector
from harness_evolution.rig import Rig
from harness_evolution.settings import EvolveSettings
from harness_evolution.survey import Survey
from rinr_core.errors import BudgetSpent
from rinr_core.files import seed_from
from rinr_core.harness import Harness
from rinr_core.journal import Journal
from rinr_core.models.protocols import Policy
from rinr_core.records import Trial
from rinr_core.store import RunStore
from tasks_harbor.splits import Group, without_quoted
from tasks_harbor.trials import TrialRunner

WATCHED_AN_EDIT = 6  # train rollouts before each proposal

Approver = Callable[[Candidate, Harness, Harness], bool]  # is also given the incumbent and what would replace it


@dataclass(frozen=True)
class _Situation:
    """What a step starts from."""

    rig: Rig
    survey: Survey
    cycle: int
    number: int
    incumbent: Harness
    parent: Harness  # of the new edits: the incumbent, or an earlier branch
    flat: Sequence[Step]
    exploring: Direction | None
    waiting: Sequence[Candidate]
    edits: int  # new ones
    watched: Sequence[Trial]


@dataclass
class Search:
    settings: EvolveSettings
    reflector: Reflector
    bounds: Bounds
    train: list[Group]  # shrinks as skills quote it
    dev: Sequence[Group]
    runner: TrialRunner
    store: RunStore
    journal: Journal
    seed: int
    listener: Listener | None = None
    approver: Approver | None = None
    steps: list[Step] = field(default_factory=list)
    retirements: list[Candidate] = field(default_factory=list)
    _observed: dict[str, Observation] = field(default_factory=dict)

    @property
    def history(self) -> list[Candidate]:
        proposed = [candidate for step in self.steps for candidate in step.candidates]
        return sorted(latest([*proposed, *self.retirements]), key=lambda candidate: candidate.number)

    def rig(self, policy: Policy, cycle: int) -> Rig:
        return Rig(self.runner, policy, self.settings.temperature, seed_from(self.seed, "search", cycle))

    def approve(self, candidate: Candidate, incumbent: Harness, successor: Harness) -> bool:
        return not self.approver or self.approver(candidate, incumbent, successor)

    def evolve(self, policy: Policy, harness: Harness, cycle: int) -> Evolved:
        self.train = without_quoted(self.train, (shown.example[0].text for shown in self.bounds.demonstrations))
        survey = Survey(rig := self.rig(policy, cycle), self.train, self.settings.survey)
        stage: list[Step] = []
        result = partial(Evolved, ended="steps")
        try:
            while len(stage) < self.settings.steps:
                now = self._look(rig, survey, cycle, harness, stage)
                step = self.journal.once(f"cycle {cycle}/step {now.number}", Step, partial(self._step, now))
                stage.append(step)
                self.steps.append(step)
                if step.winner and step.winner.harness:
                    harness = self.store.harness(step.winner.harness)
                    self.train = without_quoted(self.train, harness.quoted_requests())
                    survey.keep_only(self.train)
                elif len(now.flat) + 1 == self.settings.patience:
                    result = partial(Evolved, ended="plateau")
                    break
                elif not step.candidates and not step.exploring:
                    result = partial(Evolved, ended="nothing to try")
                    break
        except BudgetSpent as error:
            result = partial(Evolved, ended="budget", budget_spent=str(error))
        saved = self.store.save_harness(harness)
        return self.journal.once(f"cycle {cycle}/harness", Evolved, lambda: result(harness=saved))

    def _look(self, rig: Rig, survey: Survey, cycle: int, incumbent: Harness, stage: Sequence[Step]) -> _Situation:
        exploring = exploration.direction(flat := exploration.flat_steps(stage))
        waiting = [c for step in stage[-1:] for c in step.candidates if c.evidence.verdict == "waiting"]
        parent, edits = incumbent, self.settings.candidates - len(waiting)
        if exploring == "an earlier branch":
            parent = self.store.harness(exploration.earlier_branch(incumbent.id, self.history))
            edits = edits if parent == incumbent else 1  # it is a long shot
        count, elsewhere = WATCHED_AN_EDIT * edits, exploring == "another family"
        tasks = survey.least_edited(count, _edited(self.steps)) if elsewhere else survey.next_in_panel(count)
        # Which of them were graded is written down, so that a resume asks for nothing but what the cache holds.
        key = f"cycle {cycle}/step {len(stage) + 1}/watched"
        graded = self.journal.once(key, Watched, lambda: Watched(tasks=survey.scouted(parent, tasks)))
        watched = survey.watch(parent, graded.tasks)
        self._observed |= survey.observations
        return _Situation(
            rig, survey, cycle, len(stage) + 1, incumbent, parent, flat, exploring, waiting, edits, watched
        )

    def _step(self, now: _Situation) -> Step:
        self.runner.ledger.require(0)
        heard = [feedback for step in self.steps for feedback in step.feedback]
        feedback = self.listener.listen(now.rig, now.parent, now.watched, heard) if self.listener else []
        offers = ask(self.reflector, self._briefings(now, [*heard, *feedback]), insist=not now.waiting)

        # An edit that waited is tried on the incumbent of today.
        entries = [self._entered(waiting, now.incumbent) for waiting in now.waiting]
        for number, (proposal, problem, repaired) in enumerate(offers.made, len(self.history) + 1):
            entry = Candidate(
                number=number,
                cycle=now.cycle,
                exploring=now.exploring,
                proposal=self.bounds.redacted(proposal, and_its_edit=bool(problem)),
                parent=self.store.save_harness(now.parent),
                repaired=repaired,
                evidence=Evidence(verdict="invalid", problem=problem),
            )
            entries.append(entry if problem else self._entered(entry, now.parent))
        raced = self._race(now, [entry for entry in entries if entry.harness])
        return Step(
            cycle=now.cycle,
            number=now.number,
            incumbent=self.store.save_harness(now.incumbent),
            exploring=now.exploring,
            feedback=tuple(feedback),
            candidates=tuple(latest([*entries, *raced])),
            unanswered=len(offers.faults),
        )

    def _briefings(self, now: _Situation, feedback: Sequence[Feedback]) -> list[Briefing]:
        current, history = now.survey.current(now.parent), self.history
        known = {seen.task for seen in current}
        just_watched = {trial.task.id for trial in now.watched}
        in_view = [seen for seen in current if now.exploring != "another family" or seen.task in just_watched]
        kinds = exploration.possible_kinds(now.parent, has_tools=bool(self.bounds.tools))
        tried = {c.harness for step in now.flat for c in step.candidates}

        def objection(edit: Edit) -> str | None:
            try:
                candidate = self.bounds.candidate(edit, now.parent, list(self._observed.values()))
            except InvalidEdit as problem:
                return str(problem)
            is_known = candidate.id in tried or candidate == now.incumbent
            return "it has been tried" if is_known or any(edit == c.proposal.edit for c in now.waiting) else None

        briefing = partial(
            Briefing,
            harness=now.parent,
            tools=self.bounds.tools,
            current=current,
            earlier=[seen for seen in self._observed.values() if seen.task not in known],
            requests=now.survey.requests,
            demonstrations=self.bounds.demonstrations,
            feedback=feedback,
            history=history,
            kinds=exploration.other_kinds(kinds, now.flat) if now.exploring == "another kind of edit" else kinds,
            by_meaning=self.settings.scopes == "meaning",
            objection=objection,
        )
        focus = now.survey.focus(in_view, _edited(now.flat))
        seeds = [seed_from(now.rig.seed, now.number, at) for at in range(now.edits if focus else 0)]
        return [briefing(focus=focus, seed=seed) for seed in seeds]

    def _entered(self, entry: Candidate, parent: Harness) -> Candidate:
        try:
            harness = self.store.save_harness(self.bounds.candidate(entry.proposal.edit, parent))
            evidence = Evidence(verdict="waiting")
        except InvalidEdit as problem:  # it no longer fits beside an edit that was accepted while it waited
            harness, evidence = None, Evidence(verdict="outrun", problem=str(problem))
        return entry.model_copy(update={"parent": parent.id, "harness": harness, "evidence": evidence})

    def _race(self, now: _Situation, entries: Sequence[Candidate]) -> list[Candidate]:
        runners = [Runner(self.store.harness(entry.harness or ""), target(entry.proposal.edit)) for entry in entries]
        has_screen = self.settings.acceptance != "mean" or len(runners) != 1  # the published rule has none
        leader = screen(now.rig, now.survey, now.incumbent, runners, self.settings) if has_screen else runners[0]
        field = list(zip(entries, runners, strict=True))
        results = [_judged(e, r, Evidence(verdict=r.verdict)) for e, r in field]
        if leader:
            entry = next(entry for entry, runner in field if runner is leader)
            evidence = confirm(now.rig, now.incumbent, leader.harness, self.dev, leader.gains, self.settings)
            finalist = _judged(entry, leader, evidence)
            if finalist.accepted and not self.approve(finalist, now.incumbent, leader.harness):
                finalist = _with_verdict(finalist, "declined")
            results = [_after(finalist, other, now.incumbent.id) for other in results]
        return results


def _edited(steps: Sequence[Step]) -> list[str]:
    """For each edit, a task that it was about."""
    candidates = latest([candidate for step in steps for candidate in step.candidates])
    return [citation.task for candidate in candidates for citation in candidate.proposal.cited[:1]]


def _judged(entry: Candidate, runner: Runner, evidence: Evidence) -> Candidate:
    screened = {"screened": len(runner.gains), "screen_gain": fmean(runner.gains) if runner.gains else None}
    return entry.model_copy(update={"evidence": evidence.model_copy(update=screened)})


def _after(finalist: Candidate, other: Candidate, incumbent: str) -> Candidate:
    if other.number == finalist.number:
        return finalist
    # It would undo the winner, or it was made for a branch that the search has left.
    displaced = finalist.accepted and target(other.proposal.edit) == target(finalist.proposal.edit)
    if other.evidence.verdict == "waiting" and (displaced or other.parent != incumbent):
        return _with_verdict(other, "outrun")
    return other


def _with_verdict(candidate: Candidate, verdict: Verdict) -> Candidate:
    return candidate.model_copy(update={"evidence": candidate.evidence.model_copy(update={"verdict": verdict})})
