from types import SimpleNamespace

from rinr_core.harness import Harness
from rinr_core.records import Grade, Tokens, Trajectory, Trial
from rl.settings import TrainSettings
from rl.sft import best_of, warm_start
from tasks_harbor.grounds import Grounds
from tasks_harbor.trials import TrialRunner
from tests.models import source_of
from tests.support import make_task
from tests.talkative import COMPACTING, TOOLS, reading


def trial(token, reward, passed=True, stop="answered"):
    grade = None if reward is None else Grade(scores={}, reward=reward, passed=passed)
    return Trial(make_task("cat"), Trajectory(messages=(), stop=stop), grade, Tokens([token], [True], [0.0]))


def kept(*trials):
    return [tokens.ids[0] for tokens in best_of(trials)]


def test_only_distinct_finished_passing_rollouts_with_the_best_reward_are_kept():
    assert kept(trial(1, 0.8), trial(2, 1.0), trial(2, 1.0), trial(3, None), trial(4, 1.0, stop="turns")) == [2]
    assert kept(trial(1, 0.9, passed=False), trial(2, None)) == []
    assert kept(*(trial(token, 1.0) for token in range(8))) == [0, 1]


def test_a_solution_that_fits_only_under_the_harnesss_compaction_is_trained_on(tiny):
    def rows_under(harness):
        stage = SimpleNamespace(
            policies=SimpleNamespace(source=source_of(tiny, max_context=900)),
            start="start",
            harness=harness,
            tasks=[make_task("cat").model_copy(update={"solution": reading(8)})],
            settings=TrainSettings(warm_start_updates=1, warm_start_batch=1),
            runner=TrialRunner(Grounds(TOOLS)),
            seed=0,
            train=lambda _, coach, supervised: rows.extend(coach.rows(0, None)),
        )
        rows = []
        warm_start(stage)
        return rows

    (row,) = rows_under(Harness(context=COMPACTING))
    assert len(row.tokens.ids) > 900 and not rows_under(Harness())
