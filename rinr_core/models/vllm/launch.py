"""Where the servers that rinr starts go, and with which options."""

import os
from pathlib import Path
from typing import NamedTuple

from rinr_core.errors import BadInput
from rinr_core.models.allocator import KEEPING_FREED_MEMORY
from rinr_core.models.vllm.server import Server
from rinr_core.models.vllm.settings import VllmSettings

MEMORY_ALONE, MEMORY_SHARED = 0.9, 0.45
MEMORY_BESIDE_FULL_TUNING = 0.25  # whose weights and optimiser stay on the GPU, at six times the server's weights
CPU_CACHE_BYTES = 2 * 2**30
LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)  # the only limits that vLLM takes


class Served(NamedTuple):
    """What every server must run."""

    base: str
    dtype: str
    context: int
    lora_rank: int | None  # None in full fine-tuning
    has_vision: bool  # the checkpoint wraps the language model that is trained

    @property
    def max_lora_rank(self) -> int:
        if (self.lora_rank or 0) > LORA_RANKS[-1]:
            raise BadInput(f"vLLM takes adapters of rank {LORA_RANKS[-1]} at most. Lower model.lora_rank.")
        return min(rank for rank in LORA_RANKS if rank >= (self.lora_rank or 0))


def cpu_server(settings: VllmSettings, served: Served, logs: Path) -> Server:
    options, variables = _for_model(served)
    # On a CPU the same flag is a share of the RAM, of which vLLM would take nearly all.
    memory = ["--gpu-memory-utilization", str(settings.memory)]
    options += ["--enforce-eager", *(memory if settings.memory else ["--kv-cache-memory-bytes", str(CPU_CACHE_BYTES)])]
    options += ["--worker-extension-cls", "__main__.CpuWorkerExtension"]
    variables |= KEEPING_FREED_MEMORY
    variables["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"  # the trainer uses the same cores
    return Server(settings, options, variables, logs / "vllm.log", shares_gpu=False)


def gpu_servers(settings: VllmSettings, served: Served, logs: Path, trainers: int, gpu_count: int) -> list[Server]:
    """One on each GPU that the training processes leave free, or else one beside the first of them."""
    if any(gpu >= gpu_count for gpu in settings.gpus):
        raise BadInput(f"vllm.gpus names GPU {max(settings.gpus)}, but the visible ones are 0 to {gpu_count - 1}.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    servers = []
    for gpu in settings.gpus or range(trainers, gpu_count) or [0]:
        options, variables = _for_model(served)
        variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu].strip() if visible else str(gpu)
        shared = gpu < trainers
        share = MEMORY_ALONE if not shared else MEMORY_SHARED if served.lora_rank else MEMORY_BESIDE_FULL_TUNING
        options += ["--gpu-memory-utilization", str(settings.memory or share)]
        if shared:
            options.append("--enable-sleep-mode")
            variables["VLLM_SERVER_DEV_MODE"] = "1"
        elif not served.lora_rank and not settings.python:  # NCCL needs two GPUs, and the same vLLM at both ends
            options += ["--weight-transfer-config", '{"backend": "nccl"}']
        servers.append(Server(settings, options, variables, logs / f"vllm-gpu{gpu}.log", shared))
    return servers


def _for_model(served: Served) -> tuple[list[str], dict[str, str]]:
    options = ["--model", served.base, "--dtype", served.dtype, "--max-model-len", str(served.context)]
    options += ["--logprobs-mode", "processed_logprobs", "--generation-config", "vllm", "--enable-prefix-caching"]
    options += ["--disable-uvicorn-access-log", *(["--language-model-only"] if served.has_vision else [])]
    if not served.lora_rank:
        return options, {"VLLM_SERVER_DEV_MODE": "1"}
    options += ["--enable-lora", "--max-lora-rank", str(served.max_lora_rank)]
    return options, {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
