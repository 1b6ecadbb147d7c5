"""Sampling alone, from the local engine or from vLLM, with a new adapter before every batch as in training."""

import os
import shutil
import statistics
import time
from contextlib import nullcontext
from pathlib import Path

import torch

from grpo.measuring import in_own_process
from rinr.engines import vllm_engine
from rinr_core.models.local import LocalEngine
from rinr_core.models.policies import Policies
from rinr_core.models.vllm.settings import VllmSettings

BATCHES = 4  # of which the first warms the kernels up


def save_adapter(source, folder):
    network = source.load(None)
    for name, parameter in network.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.002)
    network.save_pretrained(folder, save_embedding_layers=False)


def seconds(workload, folder, with_vllm):
    source, times = workload.source, []
    if not (adapter := Path(folder) / "adapter").exists():
        save_adapter(source, adapter)
    settings = VllmSettings(python=os.environ["RINR_VLLM_PYTHON"]) if with_vllm else None
    with vllm_engine(settings, source, Path(folder)) if with_vllm else nullcontext(LocalEngine(source)) as engine:
        policies = Policies(source, engine, Path())
        for batch in range(BATCHES):
            weights = shutil.copytree(adapter, Path(folder) / f"adapter-{batch}", dirs_exist_ok=True)
            started = time.perf_counter()
            trials = workload.trials(policies.policy_in_training(weights), batch)
            times.append(time.perf_counter() - started)
            workload.rewards(trials)  # which checks the lengths
    return {"sample_s": min(times) if with_vllm else statistics.median(times[1:])}


def vllm_seconds(name, workload, folder):
    return in_own_process(f"{name}, vLLM", seconds, workload, folder, True)["sample_s"]
