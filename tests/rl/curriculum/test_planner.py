from collections import Counter

import pytest

from rinr_core.budgets import Budget, Ledger, Spent
from rinr_core.errors import Fault
from rinr_core.harness import Harness
from rinr_core.journal import Journal
from rinr_core.redaction import RedactionSettings
from rinr_core.store import RunStore
from rl.curriculum.planner import Curriculum, Outlook
from rl.curriculum.records import Plan
from rl.curriculum.settings import CurriculumSettings
from rl.curriculum.variants import Augmenter
from rl.settings import TrainSettings
from rl.watch import STUCK_SHARE
from rubrics.construction import build_rubric
from tasks_harbor.grounds import Grounds
from tasks_harbor.splits import Splits
from tasks_harbor.trials import TrialRunner
from tests.support import Scripted, make_task

STAGE = TrainSettings(updates=15)  # 240 groups


def by_first_word(messages, sampling):
    if (word := messages[-1].text.split()[0]) == "broken":
        raise Fault("the server is down")
    right = {"easy": True, "hard": False, "mixed": sampling.seed % 2}[word]
    return f"Answer: {'yes' if right else 'no'}"


def tasks_of(**sizes):
    return [make_task(f"{word} {n}", family=word) for word, size in sizes.items() for n in range(size)]


class Planner:
    def __init__(self, folder, **settings):
        self.runner, self.journal = TrialRunner(Grounds()), Journal(folder / "events.jsonl")
        augmenter = Augmenter(
            Splits([], [], [], [], [], {}), self.runner, RunStore(folder), RedactionSettings(), None, 1
        )
        self._curriculum = Curriculum(CurriculumSettings(**settings), augmenter, self.runner, self.journal, 0)

    def draw(self, tasks, script=by_first_word, cycle=1, can_warm_start=True):
        policy = Scripted(script, id=str(cycle))
        return self._curriculum.tasks_for(Outlook(str(cycle), cycle, policy, Harness(), tasks, STAGE, can_warm_start))

    @property
    def plan(self):
        return self.journal.all(Plan)[-1]


def shares(tasks):
    return {family: count / len(tasks) for family, count in Counter(task.family for task in tasks).items()}


def test_a_cheap_probe_favours_the_mixed_family_without_repeating_tasks(tmp_path):
    planner = Planner(tmp_path)
    drawn = planner.draw(tasks_of(easy=550, mixed=300, hard=150), can_warm_start=False)
    assert planner.runner.ledger.spent.rollouts <= 240 * 8 / 5 and len({task.id for task in drawn}) == len(drawn) == 240
    share = shares(drawn)
    assert share["mixed"] > 0.5 and share["easy"] < 0.3
    assert STUCK_SHARE < share["hard"] <= 0.2  # the watch still sees it
    assert not any(planner.plan.measured.get(task.id) == "routine" for task in drawn)


def test_a_few_mixed_tasks_do_not_become_the_whole_stage(tmp_path):
    drawn = Planner(tmp_path, probe=1).draw(tasks_of(easy=230, mixed=5, hard=5))
    assert max(Counter(task.id for task in drawn).values()) <= 4 and shares(drawn)["hard"] < 0.04


def test_a_routine_label_stays_in_training(tmp_path):
    def sure_of_yes(messages, sampling):
        return f"Answer: {'yes' if 'yes' in messages[-1].text or sampling.seed % 2 else 'no'}"

    labels = ["yes", "no"]
    tasks = [make_task(f"{a} {n}", a, rubric=build_rubric(a, labels)) for a in labels for n in range(60)]
    drawn = Planner(tmp_path, probe=1).draw(tasks, sure_of_yes)
    assert 0.1 < sum(task.reference == "yes" for task in drawn) / len(drawn) < 0.25


def test_a_stall_is_not_hidden_from_the_watch_if_a_warm_start_can_answer_it(tmp_path):
    planner, tasks = Planner(tmp_path), tasks_of(hard=800, mixed=200)
    assert planner.draw(tasks) == tasks
    assert shares(planner.draw(tasks, cycle=2, can_warm_start=False))["mixed"] > 0.35


@pytest.mark.parametrize("word", ["easy", "hard"])
def test_the_stage_is_filled_when_no_task_is_mixed(tmp_path, word):
    drawn = Planner(tmp_path).draw(tasks_of(**{word: 60}), can_warm_start=False)
    assert Counter(Counter(task.id for task in drawn).values()) == {4: 60}


def test_a_retired_task_stays_out_until_a_probe_finds_it_mixed(tmp_path):
    planner, tasks = Planner(tmp_path), tasks_of(easy=200)
    planner.draw(tasks)
    retired = set(planner.plan.measured)
    drawn = planner.draw(tasks, lambda _, sampling: f"Answer: {'yes' if sampling.seed % 2 else 'no'}", cycle=2)
    back = retired & {task.id for task in drawn}
    assert back and all(planner.plan.measured.get(task) in ("mixed", "unsolved") for task in back)


def test_an_ungraded_task_is_not_taken_for_unsolved(tmp_path):
    planner = Planner(tmp_path)
    planner.draw(tasks_of(mixed=30, broken=1))
    assert len(planner.plan.measured) == 30 and "broken 0" not in planner.plan.measured


def test_a_resumed_run_draws_the_same_with_no_rollout(tmp_path):
    tasks = tasks_of(easy=200, mixed=100)
    drawn, resumed = Planner(tmp_path).draw(tasks), Planner(tmp_path)
    assert resumed.draw(tasks) == drawn and not resumed.runner.ledger.spent.rollouts


def test_the_last_of_a_budget_goes_to_training(tmp_path):
    planner, tasks = Planner(tmp_path), tasks_of(easy=200, mixed=100)
    planner.runner.ledger = ledger = Ledger(Budget(rollouts=400), 1, Spent())
    ledger.held_back = 10
    assert planner.draw(tasks) == tasks and not ledger.spent.rollouts
    assert "budget.rollouts" in planner.plan.overview.unused
