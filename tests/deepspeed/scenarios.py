"""python scenarios.py MODELS OUT, launched on any number of processes: trains on fixed batches, and keeps the weights."""

import os
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import torch

from rl import trainer
from rl.fitting import dismiss_followers, follow
from rl.processes import is_leader, joined
from tests.models import plain_copy, source_of
from tests.rl.batches import episodes, job_for, rows_of, train

A_ROW = {"micro_batch_gb": 1e-9}
# name: architecture, model settings, train settings
SCENARIOS = {
    "lora": ("llama", {}, {"passes": 2, "kl": 0.1, **A_ROW}),
    "full": ("llama", {"tuning": "full"}, {"kl": 0.1, "loss": "grpo", "gradient_checkpointing": True}),
    "supervised": ("llama", {}, {"supervised": True}),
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


def run(models, out, name):
    architecture, model, settings = SCENARIOS[name]
    folder, start = models / architecture / "model", start_of(models, name)
    source = source_of(folder, device="cpu", **model)
    if not is_leader():
        return follow(source)
    rows = rows_of(episodes(plain_copy(folder, None if start == folder else start).cpu()))
    # The second batch has one row to train, so that the second process has none; the third has none at all.
    batches = [
        rows,
        [row._replace(advantage=float(not at)) for at, row in enumerate(rows[:1])],
        rows_of([r.tokens for r in rows], [None] * 12),
    ]
    rates = {"learning_rate": 0.1, "warm_start_learning_rate": 0.1, "max_sampler_gap": 9}
    job = job_for(start, out / name, len(batches), **rates, **settings)
    train(job, source, lambda made, _: batches[made], finished=lambda _: True)  # so the rest is a resumed run
    shutil.copytree(train(job, source, lambda made, _: batches[made]).checkpoint, out / name / "result")
    dismiss_followers()


if __name__ == "__main__":
    torch.set_num_threads(1)
    trainer._arguments = with_plain_descent(trainer._arguments)
    with joined("cpu") if "RANK" in os.environ else nullcontext():
        for scenario in sys.argv[3:] or SCENARIOS:
            run(Path(sys.argv[1]), Path(sys.argv[2]), scenario)
