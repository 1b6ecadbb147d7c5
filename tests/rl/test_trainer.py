"""The tree trainer takes the step that stock GRPOTrainer takes."""

import pytest
import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from rinr_core.agent.loop import Limits
from rinr_core.harness import Harness
from rinr_core.records import Tokens
from rl.settings import TrainSettings
from rl.trainer import TreeGRPOTrainer
from tasks_harbor.grounds import Grounds
from tasks_harbor.trials import TrialRunner
from tests.models import gradients, load, plain_copy
from tests.support import make_task

GROUPS, SIZE, TEMPERATURE = 3, 4, 0.6
REWARDS = [1.0, 0.0, 0.5, 0.0, 1.0, 1.0, 1.0, 1.0, 0.0, None, 1.0, 0.2]


class Gradient(TrainerCallback):
    def on_pre_optimizer_step(self, *_, model, **__):
        self.value = gradients(model).clone()


def episodes():
    """Uneven lengths, a tool result in the middle, and duplicates."""
    rows = []
    for row in range(GROUPS * SIZE):
        parts = [[9] * 20 + [10 + row // SIZE] * (3 + row // SIZE), [30, 31 + row % 2], [40] * 3, [50] * (1 + row % 3)]
        sampled = [bool(at % 2) for at, part in enumerate(parts) for _ in part]
        rows.append(Tokens([i for part in parts for i in part], sampled, [0.0] * len(sampled)))
    return rows


def tree_step(model, rollouts, folder, **settings):
    settings = TrainSettings(updates=1, groups=GROUPS, group_size=SIZE, temperature=TEMPERATURE, **settings)
    trainer = TreeGRPOTrainer(model.network, model.format.tokenizer, rollouts, settings, folder, 0, [spy := Gradient()])
    trainer.train()
    return trainer, spy.value


@pytest.mark.parametrize("micro_batch_gb", [1e-9, 0.00055, 1])  # a row, about 45 tokens, everything
def test_the_gradient_is_stock_trls_however_the_batch_is_cut(tiny, tmp_path, micro_batch_gb):
    model, version = load(tiny, tmp_path)
    rows = episodes()
    _, fast = tree_step(model, lambda _: list(zip(rows, REWARDS, strict=True)), tmp_path, micro_batch_gb=micro_batch_gb)

    starts = [row.sampled.index(True) for row in rows]
    batch = {
        "prompt_ids": [row.ids[:at] for row, at in zip(rows, starts, strict=True)],
        "completion_ids": [row.ids[at:] for row, at in zip(rows, starts, strict=True)],
        "env_mask": [
            [int(s and r is not None) for s in row.sampled[at:]]
            for row, at, r in zip(rows, starts, REWARDS, strict=True)
        ],
        "logprobs": None,
    }
    args = GRPOConfig(
        str(tmp_path / "stock"),
        use_cpu=not torch.cuda.is_available(),
        bf16=False,
        max_steps=1,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=GROUPS * SIZE // 2,
        num_generations=SIZE,
        temperature=TEMPERATURE,
        save_strategy="no",
    )
    GRPOTrainer(
        plain_copy(tiny, tmp_path / version),
        lambda **_: REWARDS,
        args,
        Dataset.from_dict({"prompt": [""] * GROUPS}),
        processing_class=model.format.tokenizer,
        rollout_func=lambda *_: batch,
        callbacks=[stock := Gradient()],
    ).train()
    assert stock.value.abs().max() > 1e-3
    assert (fast - stock.value).abs().max() < 1e-4 * stock.value.abs().max()


def test_an_ungraded_trial_is_not_a_zero(tiny, tmp_path):
    model, _ = load(tiny, tmp_path)
    rollouts = [(row, 1.0) for row in episodes()[1:]]
    assert not tree_step(model, lambda _: [(None, None), *rollouts], tmp_path)[1].any()


def test_sampler_and_trainer_agree_and_the_base_stays_untouched(tiny, tmp_path):
    model, _ = load(tiny, tmp_path)
    before = {name: weight.clone() for name, weight in model.network.state_dict().items()}
    tasks = [make_task(word) for word in ("cat", "dog", "owl") for _ in range(SIZE)]

    def rollouts(_):
        trials = TrialRunner(Grounds(limits=Limits(max_turn_tokens=9))).run_trials(
            model.policy_in_training(), Harness(), tasks, range(len(tasks)), temperature=TEMPERATURE, fresh=True
        )
        return list(zip((trial.tokens for trial in trials), REWARDS, strict=True))

    for _ in range(2):  # the second round samples from updated weights
        assert tree_step(model, rollouts, tmp_path, learning_rate=0.01)[0].sampler_gap < 1e-4
    for name, weight in model.network.state_dict().items():
        assert torch.equal(weight, before[name]) == ("lora" not in name)
