"""python scenarios.py MODELS OUT, on any number of processes: trains on fixed batches, and keeps the weights."""

import os
import shutil
import sys
from pathlib import Path

import torch

from rl import fitting, trainer
from rl.trainer import Row
from tests.models import plain_copy, source_of
from tests.rl.batches import compacted_episodes, job_for, rows_of, train

A_ROW = {"micro_batch_gb": 1e-9}
# name: architecture, model settings, train settings
SCENARIOS = {
    "lora": ("llama", {}, {"passes": 2, "kl": 0.1, **A_ROW}),
    "full": ("llama", {"tuning": "full"}, {"kl": 0.1, "loss": "grpo", "gradient_checkpointing": True}),
    "supervised": ("llama", {}, {"supervised": True}),
    "recurrent": ("qwen3_5_text", {}, {}),
    "plain path": ("gemma2", {}, {}),
    "bfloat16": ("llama", {"dtype": "bfloat16"}, {}),
    "bfloat16, full": ("llama", {"dtype": "bfloat16", "tuning": "full"}, {}),
}


def start_of(models, name):
    architecture, model, _ = SCENARIOS[name]
    return models / architecture / ("model" if model.get("tuning") else "adapter")


def with_plain_descent(arguments):
    """Adam would hide a gradient that is wrong by a factor, and so would clipping."""
    return lambda *given: arguments(*given) | {"adam_epsilon": 1.0, "max_grad_norm": 1e9}


def batches_for(models, name):
    """The second batch has one row to train, so that the second process has none; the third has none at all."""
    folder, start = models / SCENARIOS[name][0] / "model", start_of(models, name)
    tokens = compacted_episodes(plain_copy(folder, None if start == folder else start).cpu())
    return [rows_of(tokens), [Row(tokens[0])], rows_of(tokens, [None] * len(tokens))]


def main(models, out, names):
    batches = {name: batches_for(models, name) for name in names}
    sources = {n: source_of(models / SCENARIOS[n][0] / "model", device="cpu", **SCENARIOS[n][1]) for n in names}
    # A run has one model, and these scenarios have one each.
    fit_with = fitting._train
    fitting._train = lambda job, _, coach: fit_with(job, sources[job.checkpoints.parents[1].name], coach)

    def lead():
        for name in names:
            rates = {"learning_rate": 0.1, "warm_start_learning_rate": 0.1, "max_sampler_gap": 9}
            job = job_for(start_of(models, name), out / name, 3, **rates, **SCENARIOS[name][2])
            rows = lambda made, _, name=name: batches[name][made]  # noqa: E731
            train(job, sources[name], rows, finished=lambda _: True)  # so the rest is a resumed run
            shutil.copytree(train(job, sources[name], rows).checkpoint, out / name / "result")

    fitting.lead_or_follow(sources[names[0]], lead) if "RANK" in os.environ else lead()


if __name__ == "__main__":
    torch.set_num_threads(1)
    trainer._arguments = with_plain_descent(trainer._arguments)
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or list(SCENARIOS))
