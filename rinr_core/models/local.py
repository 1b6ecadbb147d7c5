"""The engine that samples in this process."""

import gc
from collections.abc import Sequence
from pathlib import Path

import torch
from peft import get_peft_model_state_dict, load_peft_weights, set_peft_model_state_dict

from rinr_core.models.allocator import keep_freed_memory, limit_kernel_caches, naming_the_remedy
from rinr_core.models.decoding import fit_for_sampling
from rinr_core.models.loading import ModelSource
from rinr_core.models.local_sampler import sampler_for
from rinr_core.models.protocols import Completion, Heard, Sampling

CPU_POOL_BYTES, MAX_POOL_BYTES = 512 * 2**20, 16 * 2**30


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
            del self._network, self._projections, self._sampler
            gc.collect()  # before the next model takes its memory
            self._load(weights)
        else:
            self._take_adapter(weights)

    def clear(self) -> None:
        self._sampler.clear()

    async def sample(
        self, prompt: Sequence[int], sampling: Sampling, stop_ids: frozenset[int], heard: Heard | None = None
    ) -> Completion:
        with naming_the_remedy("Lower model.max_context"):
            return await self._sampler.sample(prompt, sampling, stop_ids, heard)

    def _load(self, weights: Path | None) -> None:
        source = self._source
        self._weights, self._network = weights, source.load(weights).eval()
        if source.device == "cuda":
            pool_bytes = torch.cuda.mem_get_info()[0] // 4
        else:
            pool_bytes = max(CPU_POOL_BYTES, self._network.get_memory_footprint() // 2)
        self._projections = fit_for_sampling(self._network) if source.on_tree else []
        self._sampler = sampler_for(self._network, min(pool_bytes, MAX_POOL_BYTES), source.format.context)

    def _take_adapter(self, weights: Path | None) -> None:
        if weights:
            state = load_peft_weights(str(weights), self._source.device)
        else:
            held = get_peft_model_state_dict(self._network, save_embedding_layers=False)
            state = {name: torch.zeros_like(weight) for name, weight in held.items()}
        set_peft_model_state_dict(self._network, state)
        for projection in self._projections:
            projection.refresh()
        self._weights = weights
