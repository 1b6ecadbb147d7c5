"""The GPU benchmark's logic, on a CPU and a model of the same make."""

from pathlib import Path

import pytest

from tests.trees import QWEN3_5

SMALL = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 200, "head_dim": 16}


@pytest.mark.parametrize("make", ["DENSE", "HYBRID"])
def test_the_update_benchmark_needs_no_download_and_feeds_both_sides(make, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    import step
    from grpo import gpu

    monkeypatch.setattr(step, "in_own_process", lambda _, function, *arguments: function(*arguments))
    monkeypatch.setattr(step, "OUR_STEPS", 2)
    monkeypatch.setattr(gpu, "TRL_SETTINGS", gpu.TRL_SETTINGS[-1:])
    config = getattr(gpu, make) | SMALL | (QWEN3_5 if make == "HYBRID" else {"num_hidden_layers": 1})
    figures = step.update_alone("case", tmp_path, gpu.Update(config, 32, 4, 4, groups=2))
    assert figures["case_token_ratio"] == pytest.approx(16 * 40 / (32 + 2 * 4 + 16 * 4), rel=0.02)
    assert figures["case_rows_with_advantage"] == 1
    assert figures["case"] == pytest.approx(figures["case_trl_update_s"] / figures["case_rinr_update_s"])
