"""The tree trainers take the steps that TRL's own take."""

import asyncio
import math
from itertools import pairwise

import pytest
import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from rinr_core.agent.loop import Limits, run_episode
from rinr_core.errors import RinrError
from rinr_core.harness import Harness
from rinr_core.models.local import LocalEngine
from rinr_core.models.policies import Policies
from rinr_core.records import Message
from rl.processes import Diverged
from rl.trainer import MAX_CORRECTION, Row, TreeGRPOTrainer, TreeSFTTrainer
from tasks_harbor.grounds import Grounds
from tasks_harbor.trials import TrialRunner
from tests.models import (
    gradients,
    plain_copy,
    plain_logprobs,
    save_random_adapter,
    save_tiny_model,
    source_of,
    with_lively_norms_and_biases,
)
from tests.rl.batches import (
    GROUPS,
    MOST_TOKENS,
    OPENING,
    REWARDS,
    SIZE,
    TEMPERATURE,
    compacted_episodes,
    episodes,
    job_for,
    rows_of,
    train,
    weights_in,
)
from tests.support import make_task
from tests.talkative import COMPACTING, TOOLS
from tests.trees import save_vision_language_model

STOCK = {"use_cpu": not torch.cuda.is_available(), "bf16": False, "save_strategy": "no", "disable_tqdm": True}
A_ROW, A_GROUP, ALL = 1e-9, 0.00055, 1  # micro_batch_gb


class Gradients(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, *_, model, **__):
        self.steps.append(gradients(model).clone())


@pytest.fixture(scope="module")
def adapter(tiny, tmp_path_factory):
    return save_random_adapter(source_of(tiny), tmp_path_factory.mktemp("adapter"))


def gradients_of(trainer):
    trainer.add_callback(spy := Gradients())
    trainer.train()
    return torch.stack(spy.steps)


def ours(job, source, rows):
    trainer = (TreeSFTTrainer if job.supervised else TreeGRPOTrainer)(job, source)
    trainer.rows_for = lambda _: rows
    return trainer.args, gradients_of(trainer)


def each_sequence_alone(model, ids):
    """The log-probability of every id, in a row of sequences that each begin with OPENING."""
    starts = [at for at, i in enumerate(ids) if i == OPENING[0]]
    found = torch.zeros(len(ids), device=model.device)
    for start, end in pairwise([*starts, len(ids)]):
        found[start + 1 : end] = plain_logprobs(model, ids[start:end], [True] * (end - start), TEMPERATURE)
    return found


def stock_grpo(model, source, tokens, like, folder, settings):
    """With the whole batch at once, and TRL's own advantages, reference and correction for the sampler's gap."""
    starts = [row.sampled.index(True) for row in tokens]
    batch = {
        "prompt_ids": [row.ids[:at] for row, at in zip(tokens, starts, strict=True)],
        "completion_ids": [row.ids[at:] for row, at in zip(tokens, starts, strict=True)],
        "logprobs": [row.logprobs[at:] for row, at in zip(tokens, starts, strict=True)],
        "env_mask": [
            [int(s and r is not None) for s in row.sampled[at:]]
            for row, at, r in zip(tokens, starts, REWARDS, strict=True)
        ],
    }

    class Corrected(GRPOTrainer):
        def _compute_loss(self, *arguments):
            self.use_vllm = True
            loss = super()._compute_loss(*arguments)
            self.use_vllm = False
            return loss

        def _get_per_token_logps_and_entropies(self, model, ids, mask, kept, *more, **options):
            if not any(row.restarts for row in tokens):
                return super()._get_per_token_logps_and_entropies(model, ids, mask, kept, *more, **options)
            logprobs = torch.stack([each_sequence_alone(model, row.tolist())[-kept:] for row in ids])
            return logprobs, torch.zeros_like(logprobs), None

    schedule = ("max_steps", "learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps")
    args = GRPOConfig(
        str(folder),
        **STOCK,
        **{name: getattr(like, name) for name in schedule},
        per_device_train_batch_size=GROUPS * SIZE,
        num_generations=SIZE,
        temperature=TEMPERATURE,
        max_completion_length=MOST_TOKENS,
        num_iterations=settings.passes,
        loss_type=settings.loss,
        importance_sampling_level=settings.ratio,
        epsilon=settings.clip,
        epsilon_high=settings.clip_high,
        beta=settings.kl,
        disable_dropout=True,
        router_aux_loss_coef=0.0,
        vllm_importance_sampling_mode="token_truncate",
        vllm_importance_sampling_clip_max=MAX_CORRECTION,
    )
    prompts = Dataset.from_dict({"prompt": [""] * GROUPS})
    return gradients_of(
        Corrected(
            model, lambda **_: REWARDS, args, prompts, processing_class=source.tokenizer, rollout_func=lambda *_: batch
        )
    )


def assert_same(fast, stock):
    assert stock.abs().amax(1).min() > 1e-3
    errors = (fast - stock).abs().amax(1) / stock.abs().amax(1)
    assert errors[0] < 1e-4 and errors.max() < 3e-3  # Adam's first step magnifies the rounding of tiny gradients


SEVERAL_PASSES = {
    "passes": 2,
    "kl": 0.3,
    "clip": 0.05,
    "clip_high": 0.1,
    "learning_rate": 1e-3,
    "micro_batch_gb": A_GROUP,
}


@pytest.mark.parametrize(
    "settings",
    [
        {"micro_batch_gb": A_ROW},
        {"micro_batch_gb": A_GROUP, "gradient_checkpointing": False},
        {"micro_batch_gb": ALL, "gradient_checkpointing": True},
        *({**SEVERAL_PASSES, "loss": loss} for loss in ("dapo", "grpo", "dr_grpo", "bnpo", "cispo", "sapo", "vespo")),
        {**SEVERAL_PASSES, "loss": "luspo", "ratio": "sequence"},
    ],
    ids=lambda settings: str(settings.get("loss", settings["micro_batch_gb"])),
)
def test_the_gradient_is_stock_trls_however_the_batch_is_cut(tiny, adapter, tmp_path, settings):
    source, plain, job = source_of(tiny), plain_copy(tiny, adapter), job_for(adapter, tmp_path, **settings)
    tokens = episodes(plain, noise=0.1)
    args, fast = ours(job, source, rows_of(tokens))
    assert_same(fast, stock_grpo(plain, source, tokens, args, tmp_path / "stock", job.settings))


@pytest.mark.parametrize(
    ("architecture", "tuning"),
    [("llama", "full"), ("qwen3", "lora"), ("gemma2", "full"), ("gemma2", "lora"), ("qwen3_moe", "full")],
)
def test_so_it_is_with_full_tuning_and_on_the_plain_path(architecture, tuning, tmp_path):
    small = {"gemma2": {"final_logit_softcapping": 2.0}, "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2}}
    folder = save_tiny_model(tmp_path / "model", architecture, **small.get(architecture, {}))
    source = source_of(with_lively_norms_and_biases(folder), tuning=tuning)
    assert source.on_tree == (architecture in ("llama", "qwen3"))
    start = save_random_adapter(source, tmp_path / "adapter") if tuning == "lora" else None
    plain, job = plain_copy(folder, start), job_for(start, tmp_path, **{**SEVERAL_PASSES, "learning_rate": 1e-4})
    tokens = episodes(plain)
    args, fast = ours(job, source, rows_of(tokens))
    assert_same(fast, stock_grpo(plain, source, tokens, args, tmp_path / "stock", job.settings))


@pytest.mark.parametrize(
    ("architecture", "loss", "ratio"), [("llama", "grpo", "sequence"), ("gemma2", "vespo", "token")]
)
def test_a_compacted_episode_is_one_sequence_to_the_loss(architecture, loss, ratio, tmp_path):
    source = source_of(folder := save_tiny_model(tmp_path / "model", architecture))
    plain = plain_copy(folder, start := save_random_adapter(source, tmp_path / "adapter"))
    job = job_for(start, tmp_path, **SEVERAL_PASSES, loss=loss, ratio=ratio)
    tokens = compacted_episodes(plain, noise=0.1)
    args, fast = ours(job, source, rows_of(tokens))
    assert_same(fast, stock_grpo(plain, source, tokens, args, tmp_path / "stock", job.settings))


def test_the_trainer_agrees_with_the_sampler_across_a_compaction(tiny, tmp_path):
    source, figures = source_of(tiny), []
    chat = Policies(source, LocalEngine(source), tmp_path).policy_in_training(None).chat()
    sample = chat.reply

    async def always_calling(*arguments):
        return (await sample(*arguments))._replace(text="page(1)", cut_by=None)

    chat.reply, request = always_calling, [Message(role="user", text="cat")]
    asyncio.run(run_episode(chat, request, TOOLS, Limits(max_turn_tokens=5), TEMPERATURE, 0, COMPACTING))
    train(job_for(None, tmp_path), source, [Row(chat.tokens)], figures=figures)
    assert len(chat.tokens.sequences) == 3 and figures[0]["sampler_gap"] < 1e-4


def test_the_supervised_gradient_is_stock_trls(tiny, adapter, tmp_path):
    source, plain = source_of(tiny), plain_copy(tiny, adapter)
    rows = list(map(Row, compacted_episodes(plain)))
    _, fast = ours(job_for(adapter, tmp_path, supervised=True, micro_batch_gb=A_GROUP), source, rows)
    tokens = [sequence for row in rows for sequence in row.tokens.sequences]
    labels = [[i if sampled else -100 for i, sampled in zip(t.ids, t.sampled, strict=True)] for t in tokens]
    data = Dataset.from_dict({"input_ids": [t.ids for t in tokens], "labels": labels})
    args = SFTConfig(str(tmp_path / "stock"), **STOCK, max_steps=1, per_device_train_batch_size=len(tokens))
    assert_same(fast, gradients_of(SFTTrainer(plain, args, train_dataset=data, processing_class=source.tokenizer)))


def test_a_supervised_stage_of_one_update_changes_the_weights(tiny, adapter, tmp_path):
    rows = list(map(Row, episodes(plain_copy(tiny, adapter))))
    checkpoint, _ = train(job_for(adapter, tmp_path, supervised=True), source_of(tiny), rows)
    assert not torch.equal(weights_in(checkpoint), weights_in(adapter))


def test_an_ungraded_trial_is_not_a_zero(tiny, adapter, tmp_path):
    rows = rows_of(episodes(plain_copy(tiny, adapter)), [None, *[1.0] * 11])
    assert not ours(job_for(adapter, tmp_path), source_of(tiny), rows)[1].any()


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_every_update_reaches_the_sampler_and_a_resumed_run_is_an_unbroken_one(tmp_path, tuning):
    source, figures = source_of(save_vision_language_model(tmp_path / "model"), tuning=tuning), []
    policies = Policies(source, LocalEngine(source), tmp_path)
    tasks = [make_task(word) for word in ("cat", "dog", "owl") for _ in range(SIZE)]

    def rows(made, weights):
        runner, seeds = TrialRunner(Grounds(limits=Limits(max_turn_tokens=9))), range(made, made + len(tasks))
        policy = policies.policy_in_training(weights)
        trials = runner.run_trials(policy, Harness(), tasks, seeds, temperature=TEMPERATURE, fresh=True)
        return rows_of([trial.tokens for trial in trials])

    whole, broken = (job_for(None, tmp_path / name, 3, learning_rate=0.01, passes=2, kl=0.1) for name in "ab")
    unbroken = train(whole, source, rows, figures=figures).checkpoint
    assert len(figures) == 3 and all(found["sampler_gap"] < 1e-4 for found in figures)
    first = weights_in(train(broken, source, rows, finished=lambda _: True).checkpoint)
    assert policies.keep(train(broken, source, rows).checkpoint) == policies.keep(unbroken)
    assert not torch.equal(first, weights_in(unbroken))


def test_the_base_stays_untouched(tiny, adapter, tmp_path):
    trainer = TreeGRPOTrainer(job_for(adapter, tmp_path, learning_rate=0.01), source_of(tiny, dtype="bfloat16"))
    before = {name: weight.clone() for name, weight in trainer.model.state_dict().items()}
    trainer.rows_for = lambda _: rows_of(episodes(plain_copy(tiny, adapter)))
    trainer.train()
    for name, weight in trainer.model.state_dict().items():
        assert torch.equal(weight, before[name]) == ("lora" not in name)


def test_a_sampler_that_serves_other_weights_stops_the_run_before_the_update(tiny, adapter, tmp_path):
    with pytest.raises(RinrError, match=r"train\.max_sampler_gap"):
        train(job_for(adapter, tmp_path), source_of(tiny), rows_of(episodes(plain_copy(tiny, None))))
    assert not list(tmp_path.rglob("*.safetensors"))


def test_one_badly_rounded_token_in_short_replies_does_not_stop_it(tiny, adapter, tmp_path):
    rows, figures = rows_of(episodes(plain_copy(tiny, adapter)))[:SIZE], []
    for tokens, _ in rows:
        tokens.logprobs[-1] -= 1.5
    assert train(job_for(adapter, tmp_path), source_of(tiny), rows, figures=figures).checkpoint
    assert figures[0]["sampler_gap"] > 0.25


@pytest.mark.parametrize("broken", ["loss", "gradient"])
def test_what_is_not_finite_never_reaches_the_saved_weights(tiny, adapter, tmp_path, monkeypatch, broken):
    good = rows_of(episodes(plain_copy(tiny, adapter)))

    def rows(made, _):
        if made and broken == "gradient":
            backward = torch.Tensor.backward
            monkeypatch.setattr(torch.Tensor, "backward", lambda loss: backward(loss * math.nan))
        return [row._replace(advantage=math.inf) for row in good] if made and broken == "loss" else good

    checkpoint, ending = train(job_for(adapter, tmp_path, 3, learning_rate=1e-6), source_of(tiny), rows)
    assert isinstance(ending, Diverged) and checkpoint.name == "checkpoint-1"
    assert [file.parent for file in tmp_path.rglob("*.safetensors")] == [checkpoint]
    assert weights_in(checkpoint).isfinite().all()


def test_running_out_of_memory_names_the_setting(tiny, adapter, tmp_path, monkeypatch):
    rows = rows_of(episodes(plain_copy(tiny, adapter)))
    monkeypatch.setattr(torch.Tensor, "backward", lambda _: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RinrError, match=r"Out of memory. Lower train\.micro_batch_gb"):
        train(job_for(adapter, tmp_path), source_of(tiny), rows)
