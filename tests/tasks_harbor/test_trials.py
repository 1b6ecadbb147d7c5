import pytest

from rinr_core.errors import Fault, RinrError
from rinr_core.harness import Harness, Scope, Skill
from tasks_harbor.grounds import Grounds
from tasks_harbor.trials import TrialRunner
from tests.support import Scripted, make_task

TASKS = [
    make_task(f"{animal} {i}", "PRIVATE", family="PRIVATE", source="PRIVATE")
    for animal in ("cat", "dog")
    for i in range(5)
]


def test_the_policy_sees_nothing_private():
    TrialRunner(Grounds()).run_trials(policy := Scripted(lambda *_: "no"), Harness(), TASKS)
    assert len(policy.seen) == len(TASKS) and "PRIVATE" not in str(policy.seen)


def test_only_what_could_differ_runs_again():
    runner = TrialRunner(Grounds())
    scoped = Harness(skills=[Skill(name="cats", description="x", guidance="Purr.", scope=Scope(when=["cat"]))])

    def rollouts(harness, seed=0, policy="a", **options):
        runner.run_trials(spy := Scripted(lambda *_: "no", policy), harness, TASKS, [seed] * len(TASKS), **options)
        return len(spy.seen)

    assert [rollouts(Harness()), rollouts(Harness()), rollouts(Harness(), seed=1), rollouts(scoped)] == [10, 0, 0, 5]
    assert [rollouts(Harness(), seed, temperature=1) for seed in (1, 1, 2)] == [10, 0, 10]
    assert [rollouts(Harness(), policy="b"), rollouts(Harness(), fresh=True)] == [10, 10]
    assert runner.ledger.spent.rollouts == 55


def test_a_fault_is_retried_then_left_ungraded_and_uncached():
    failures = {"cat 0": 1, "cat 1": 3}

    def flaky(messages, _):
        if failures.get(messages[-1].text):
            failures[messages[-1].text] -= 1
            raise Fault("server down")
        return "Answer: PRIVATE"

    runner = TrialRunner(Grounds())
    trials = runner.run_trials(Scripted(flaky), Harness(), TASKS)
    assert [trial.grade and trial.grade.reward for trial in trials] == [1, None, *[1] * 8]
    assert runner.ledger.spent.ungraded == 1
    assert runner.run_trials(Scripted(flaky), Harness(), TASKS)[1].grade.passed


def test_too_many_faults_stop_the_run():
    def down(*_):
        raise Fault("server down")

    with pytest.raises(RinrError, match=r"10 of 10 trials.*server down"):
        TrialRunner(Grounds()).run_trials(Scripted(down), Harness(), TASKS)


def test_a_share_of_faults_that_was_tolerated_stays_so_when_the_rest_is_cached():
    def patchy(messages, _):
        if int(messages[-1].text) < 7:
            raise Fault("no such record")
        return "no"

    runner, tasks = TrialRunner(Grounds()), [make_task(str(i)) for i in range(100)]
    for _ in range(2):
        assert sum(not trial.grade for trial in runner.run_trials(Scripted(patchy), Harness(), tasks)) == 7
