from itertools import combinations
from math import comb
from statistics import fmean

import pytest

from rinr.pass_at import EvalSettings, best_of, pass_at
from rinr_core.records import Grade, Trial
from tests.support import make_task


def trials(task, *passes):
    return [Trial(task, None, None if p is None else Grade(scores={}, reward=p, passed=p)) for p in passes]


@pytest.mark.parametrize(("n", "c", "k"), [(8, 0, 4), (8, 2, 4), (8, 5, 4), (8, 3, 1), (4, 1, 4), (2000, 3, 1000)])
def test_it_is_the_unbiased_estimator(n, c, k):
    assert best_of(k, [1] * c + [0] * (n - c)) == pytest.approx(1 - comb(n - c, k) / comb(n, k))


def test_scores_count_by_the_best_in_k():
    scores = [0.9, 0.1, 0.5, 0.5, 0.3]
    assert best_of(3, scores) == pytest.approx(fmean(map(max, combinations(scores, 3))))


def test_ungraded_samples_are_left_out_on_both_sides():
    a, b = make_task("a"), make_task("b")
    before, after = trials(a, 0, 0, 0) + trials(b, 1, None, None), trials(a, 1, 0, None) + trials(b, 0, 0, 0)
    one, two = pass_at(EvalSettings(pass_at=(3, 2, 1)), [(a,), (b,)], before, after).pass_at
    assert (one.n, one.before.passed, one.after.passed) == (2, 0.5, 0.25)
    assert (two.n, two.before.passed, two.after.passed) == (1, 0, 1)


def test_tasks_of_one_source_group_are_not_independent_evidence():
    tasks = [make_task(str(n)) for n in range(40)]
    before = [trial for task in tasks for trial in trials(task, 0)]
    after = [trial for n, task in enumerate(tasks) for trial in trials(task, int(n < 20))]
    apart, together = (
        pass_at(
            EvalSettings(pass_at=(1,)), [tuple(tasks[n : n + size]) for n in range(0, 40, size)], before, after
        ).pass_at[0]
        for size in (1, 10)
    )
    assert together.after.low < apart.after.low - 0.1 and apart.p_value < 0.001 < 0.4 < together.p_value
