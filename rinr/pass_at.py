"""pass@k: the chance that at least one of k sampled attempts passes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import comb
from statistics import fmean
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from rinr_core.paired import share_interval, sign_flip_p_value
from rinr_core.records import Trial
from rinr_core.schema import Record
from tasks_harbor.splits import Group


class EvalSettings(Record):
    pass_at: tuple[PositiveInt, ...] = ()
    samples: int | None = Field(None, gt=0)
    temperature: float = Field(1.0, gt=0)

    @model_validator(mode="after")
    def _has_enough_samples(self) -> Self:
        if self.samples and self.samples < (k := max(self.pass_at, default=0)):
            raise ValueError(f"pass@{k} needs at least {k} samples. Raise samples, or lower pass_at")
        return self

    @property
    def samples_a_task(self) -> int:
        return (self.samples or max(self.pass_at)) if self.pass_at else 0


class Estimate(Record):
    passed: float
    low: float
    high: float


class PassAt(Record):
    """On the tasks that have k graded samples under both versions."""

    k: int
    n: int
    before: Estimate
    after: Estimate
    p_value: float


class Sampled(Record):
    samples: int
    temperature: float
    pass_at: list[PassAt]


def best_of(k: int, results: Sequence[float]) -> float:
    """The mean, over all ways to pick k results, of the best.

    For c passes in n this is the unbiased 1 - C(n - c, k) / C(n, k). It also serves tasks that count by their score.
    """
    ways = comb(len(results), k)
    return min(1.0, sum(comb(worse, k - 1) / ways * result for worse, result in enumerate(sorted(results))))


def pass_at(
    settings: EvalSettings, groups: Sequence[Group], before: Sequence[Trial], after: Sequence[Trial]
) -> Sampled:
    old, new, figures = _results(before), _results(after), []
    for k in sorted(set(settings.pass_at)):
        graded = ([task.id for task in group if min(len(old[task.id]), len(new[task.id])) >= k] for group in groups)
        if kept := list(filter(None, graded)):
            was, now = ([[best_of(k, side[task]) for task in group] for group in kept] for side in (old, new))
            p_value = sign_flip_p_value([sum(b) - sum(a) for a, b in zip(was, now, strict=True)])
            n = sum(map(len, kept))
            figures.append(PassAt(k=k, n=n, before=_estimate(was), after=_estimate(now), p_value=p_value))
    return Sampled(samples=settings.samples_a_task, temperature=settings.temperature, pass_at=figures)


def _results(trials: Sequence[Trial]) -> Mapping[str, list[float]]:
    results = defaultdict(list)
    for trial in trials:
        if trial.result is not None:
            results[trial.task.id].append(trial.result)
    return results


def _estimate(groups: Sequence[Sequence[float]]) -> Estimate:
    low, high = share_interval(groups)
    return Estimate(passed=fmean(chance for group in groups for chance in group), low=low, high=high)
