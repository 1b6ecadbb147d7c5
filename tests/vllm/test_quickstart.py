import os

import psutil

from tests.launching import assert_training_raises_the_reward


def test_the_quickstarts_reward_rises_on_rollouts_from_a_real_server(tmp_path):
    before = set(psutil.pids())
    assert_training_raises_the_reward(tmp_path, "vllm.use=always", f"vllm.python={os.environ['RINR_VLLM_PYTHON']}")
    assert "Loaded new LoRA adapter" in (tmp_path / "vllm-servers" / "vllm.log").read_text()
    started = [process.info for process in psutil.process_iter(["name", "status"]) if process.pid not in before]
    assert not [info for info in started if "VLLM" in info["name"] and info["status"] != psutil.STATUS_ZOMBIE]
