"""The engine that samples in this process."""

from collections.abc import Sequence
from pathlib import Path

import torch
from peft import load_peft_weights

from rinr_core.models.allocator import keep_freed_memory, limit_kernel_caches, naming_the_remedy
from rinr_core.models.linear import speed_up
from rinr_core.models.loading import ModelSource
from rinr_core.models.local_sampler import LocalSampler
from rinr_core.models.protocols import Completion, Sampling
from rinr_core.prefix_tree.kv_pool import KVPool

CPU_POOL_BYTES, MAX_POOL_BYTES = 512 * 2**20, 8 * 2**30


class LocalEngine:
    def __init__(self, source: ModelSource) -> None:
        keep_freed_memory()
        limit_kernel_caches()
        self._source = source
        self._load(source.adapter)

    def serve(self, weights: Path | None) -> None:
        self.clear()
        if weights == self._weights:
            return
        if self._source.settings.tuning == "full":
            del self._network, self._sampler, self._layers, self._pool
            self._load(weights)
            return
        from peft import get_peft_model_state_dict, set_peft_model_state_dict

        state = (
            load_peft_weights(str(weights))
            if weights
            else {k: v * 0 for k, v in get_peft_model_state_dict(self._network, save_embedding_layers=False).items()}
        )
        set_peft_model_state_dict(self._network, state)
        for layer in self._layers:
            layer.refresh()
        self._weights = weights

    def clear(self) -> None:
        self._pool.clear()

    async def sample(self, prompt: Sequence[int], sampling: Sampling, stop_ids: frozenset[int]) -> Completion:
        with naming_the_remedy("Lower model.max_context"):
            return await self._sampler.sample(prompt, sampling, stop_ids)

    def _load(self, weights: Path | None) -> None:
        source = self._source
        self._weights, self._network = weights, source.load(weights)
        self._layers = speed_up(self._network)
        pool_bytes = torch.cuda.mem_get_info()[0] // 8 if source.device == "cuda" else CPU_POOL_BYTES
        self._pool = KVPool(self._network, min(pool_bytes, MAX_POOL_BYTES), source.format.context)
        self._sampler = LocalSampler(self._network, self._pool)
