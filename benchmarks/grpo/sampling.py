"""Sampling alone, from the local engine or from vLLM, with a new adapter before every batch as in training."""

import os
import shutil
import statistics
import time
from dataclasses import replace
from pathlib import Path

import torch

from rinr.engines import vllm_engine
from rinr_core.models.local import LocalEngine
from rinr_core.models.policies import Policies
from rinr_core.models.vllm.settings import VllmSettings

BATCHES = 3  # of which the first warms the kernels up


def save_adapter(source, folder):
    network = source.load(None)
    for name, parameter in network.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.002)
    network.save_pretrained(folder, save_embedding_layers=False)


def batch_times(workload, engine, folder, adapted=True):
    if not (adapter := Path(folder) / "adapter").exists():
        save_adapter(workload.source, adapter)
    policies, times = Policies(workload.source, engine, Path()), []
    for batch in range(BATCHES):
        weights = shutil.copytree(adapter, Path(folder) / f"adapter-{batch}", dirs_exist_ok=True) if adapted else None
        started = time.perf_counter()
        trials = workload.trials(policies.policy_in_training(weights), batch)
        times.append(time.perf_counter() - started)
        workload.rewards(trials)  # which checks the lengths
    return times


def local_seconds(workload, folder):
    return {"sample_s": statistics.median(batch_times(workload, LocalEngine(workload.source), folder)[1:])}


def vllm_seconds(workload, folder, adapted):
    """Its CPU build is slow with adapters. Without one, it takes what it would on merged weights, less their sync."""
    source = workload.source
    served = source if adapted else replace(source, settings=source.settings.model_copy(update={"tuning": "full"}))
    with vllm_engine(VllmSettings(python=os.environ["RINR_VLLM_PYTHON"]), served, Path(folder)) as engine:
        return {"sample_s": min(batch_times(workload, engine, folder, adapted))}
