from rinr_core.records import Grade, Tokens, Trajectory, Trial
from rl.sft import best_of
from tests.support import make_task


def trial(token, reward, passed=True, stop="answered"):
    grade = None if reward is None else Grade(scores={}, reward=reward, passed=passed)
    return Trial(make_task("cat"), Trajectory(messages=(), stop=stop), grade, Tokens([token], [True], [0.0]))


def kept(*trials):
    return [tokens.ids[0] for tokens in best_of(trials)]


def test_only_distinct_finished_passing_rollouts_with_the_best_reward_are_kept():
    assert kept(trial(1, 0.8), trial(2, 1.0), trial(2, 1.0), trial(3, None), trial(4, 1.0, stop="turns")) == [2]
    assert kept(trial(1, 0.9, passed=False), trial(2, None)) == []
    assert kept(*(trial(token, 1.0) for token in range(8))) == [0, 1]
