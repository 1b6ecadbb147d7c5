from tests.launching import assert_training_raises_the_reward


def test_the_launcher_raises_the_real_models_reward(tmp_path):
    assert_training_raises_the_reward(tmp_path)
