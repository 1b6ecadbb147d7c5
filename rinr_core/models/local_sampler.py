"""Sampling on the prefix tree, where all sequences share one forward pass and one pool."""

from typing import Any

import torch

from rinr_core.models.batch_sampler import BatchSampler
from rinr_core.models.plain_sampler import PlainSampler
from rinr_core.prefix_tree.architectures import recurrent_layers
from rinr_core.prefix_tree.attention import NAME
from rinr_core.prefix_tree.kv_pool import KVPool
from rinr_core.prefix_tree.recurrent_pool import RecurrentPool


def sampler_for(model: Any, pool_bytes: int, context: int) -> BatchSampler:
    """The tree's sampler for a model that was loaded with its attention, and otherwise the plain one.

    It caches about `pool_bytes`, or more if one sequence of `context` tokens needs more.
    """
    if model.config._attn_implementation != NAME:
        return PlainSampler(model, pool_bytes, context)
    pool = RecurrentPool if recurrent_layers(model.config) else KVPool
    return LocalSampler(model, pool(model, pool_bytes, context))


class LocalSampler(BatchSampler):
    def __init__(self, model: Any, pool: KVPool) -> None:
        super().__init__(model, pool.capacity)
        self._head = model.get_output_embeddings()
        self._pool = pool

    def clear(self) -> None:
        self._pool.clear()

    def _admit(self) -> None:
        """Start waiting requests, each only if the pool has room for the longest that it could get."""
        promised = sum(request.tokens_left for request in self._running)
        prefill, evicted = set[int](), False
        while self._waiting and len(prefill) < self._max_prefill and len(self._running) < self._pool.max_paths:
            request = self._waiting[0]
            path = self._pool.known_path(request.prompt)
            new = request.prompt[len(path) :]
            if len(new) + request.tokens_left + promised <= self._pool.room:
                self._pool.extend(path, new)
                request.path = path
                self._running.append(self._waiting.popleft())
                promised += request.tokens_left
                prefill.update(self._pool.pending(path))
            elif evicted:
                return
            else:
                resuming = [self._pool.known_path(r.prompt) for r in self._waiting] if self._running else [path]
                self._pool.keep_only([*resuming, *(running.path for running in self._running)])
                evicted = True

    @torch.inference_mode()
    def _step(self) -> None:
        hidden, rows = self._pool.last_hidden([request.path for request in self._running])
        self._advance(self._running, rows, lambda chunk: self._head(hidden[chunk]))
        for request in self._running:
            if not request.result.done():
                self._pool.extend(request.path, request.completion.ids[-1:])
