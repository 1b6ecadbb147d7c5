"""vLLM as the engine of a run."""

import os
from pathlib import Path

from rinr_core.models.loading import ModelSource
from rinr_core.models.vllm.sampler import Vllm
from rinr_core.models.vllm.settings import VllmSettings


def vllm_engine(settings: VllmSettings, source: ModelSource, logs: Path) -> Vllm:
    context, rank, trainers = source.format.context, source.lora_rank, int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return Vllm(settings, source.base, source.config, source.precision, context, rank, source.device, trainers, logs)
