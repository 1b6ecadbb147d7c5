"""The one look at the test split, after the last decision has been made."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice

from rinr.pass_at import EvalSettings, Sampled, pass_at
from rinr.scores import Change, Score, by_family, change, majority_baseline, score
from rinr.versions import Version
from rinr_core.files import seed_from
from rinr_core.records import Task, Trajectory, Trial
from rinr_core.rotation import in_turn
from rinr_core.schema import Record
from tasks_harbor.splits import Group, Splits, tasks_in

SAMPLES = 8

Trials = Callable[[Version, Sequence[Task], Sequence[int], float], list[Trial]]  # by seeds and temperature


class Sample(Record):
    request: str
    reference: str | None
    outcome: str
    before: Trajectory
    after: Trajectory


class Evaluation(Record):
    overall: Change
    families: dict[str, Change]
    new_harness_only: Score
    new_model_only: Score
    majority_answer: str | None
    majority_share: float | None
    samples: list[Sample]
    by_rubric: bool = False  # some tasks have no reference, so the figures are mean scores
    sampled: Sampled | None = None


def evaluate(
    splits: Splits, old: Version, new: Version, trials_of: Trials, settings: EvalSettings, seed: int
) -> Evaluation:
    tasks = tasks_in(splits.test)
    before, harness_only, model_only, after = (
        trials_of(Version(policy=policy, harness=harness), tasks, [], 0.0)
        for policy in (old.policy, new.policy)
        for harness in (old.harness, new.harness)
    )
    answer, share = majority_baseline(splits.train, splits.test)
    return Evaluation(
        overall=change(splits.test, before, after),
        families=by_family(splits.test, before, after),
        new_harness_only=score(splits.test, harness_only),
        new_model_only=score(splits.test, model_only),
        majority_answer=answer,
        majority_share=share,
        samples=_samples(before, after),
        by_rubric=any(trial.task.reference is None for trial in after),
        sampled=_sampled(splits.test, old, new, trials_of, settings, seed) if settings.pass_at else None,
    )


def _sampled(
    test: Sequence[Group], old: Version, new: Version, trials_of: Trials, settings: EvalSettings, seed: int
) -> Sampled:
    attempts = [(task, sample) for task in tasks_in(test) for sample in range(settings.samples_a_task)]
    tasks, seeds = [task for task, _ in attempts], [seed_from(seed, "pass@k", task.id, n) for task, n in attempts]
    trials = {version: trials_of(version, tasks, seeds, settings.temperature) for version in dict.fromkeys((old, new))}
    return pass_at(settings, test, trials[old], trials[new])


def _samples(before: Sequence[Trial], after: Sequence[Trial]) -> list[Sample]:
    """From each outcome and family in turn, the bad outcomes first, so that the report is no showcase."""
    outcomes = {(True, False): "broken", (False, False): "still failing", (False, True): "fixed", (True, True): "kept"}
    found: dict[str, dict[str, list[Sample]]] = {outcome: defaultdict(list) for outcome in outcomes.values()}
    for old, new in zip(before, after, strict=True):
        if old.grade and new.grade and old.trajectory and new.trajectory:
            task, outcome = old.task, outcomes[old.grade.passed, new.grade.passed]
            found[outcome][task.family].append(
                Sample(
                    request=task.request,
                    reference=task.reference,
                    outcome=outcome,
                    before=old.trajectory,
                    after=new.trajectory,
                )
            )
    return list(islice(in_turn(in_turn(families.values()) for families in found.values()), SAMPLES))
