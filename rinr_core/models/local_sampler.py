"""Continuous batching on the prefix tree: every waiting sequence gets one more token in each forward pass."""

import asyncio
import random
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from rinr_core.models.protocols import Completion, Sampling
from rinr_core.prefix_tree.kv_pool import KVPool
from rinr_core.prefix_tree.logprobs import LOGITS_PER_CHUNK

# New prompt tokens in one pass, which bounds its activations.
PREFILL_TOKENS = {"cpu": 1024, "cuda": 16384}


@dataclass
class _Request:
    prompt: Sequence[int]
    sampling: Sampling
    stop_ids: frozenset[int]
    draws: random.Random  # its own, so that a sample does not depend on its neighbours in the batch
    result: asyncio.Future[Completion]
    path: list[int] = field(default_factory=list)
    completion: Completion = field(default_factory=lambda: Completion([], []))

    @property
    def tokens_left(self) -> int:
        return self.sampling.max_tokens - len(self.completion.ids)


class LocalSampler:
    def __init__(self, model: Any, pool: KVPool) -> None:
        self._head = model.get_output_embeddings()
        self._device = self._head.weight.device.type
        self._pool = pool
        self._waiting: deque[_Request] = deque()
        self._running: list[_Request] = []
        self._worker: asyncio.Task[None] | None = None

    async def sample(self, prompt: Sequence[int], sampling: Sampling, stop_ids: frozenset[int]) -> Completion:
        if len(prompt) + sampling.max_tokens > self._pool.capacity:
            raise ValueError(f"{len(prompt)} + {sampling.max_tokens} tokens do not fit the sampler's pool")
        result = asyncio.get_running_loop().create_future()
        self._waiting.append(_Request(prompt, sampling, stop_ids, random.Random(sampling.seed), result))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await result

    async def _work(self) -> None:
        try:
            while self._waiting or self._running:
                # Two rounds of the event loop let finished turns come back, and queued episodes start.
                await asyncio.sleep(0)
                await asyncio.sleep(0)
                self._running = [request for request in self._running if not request.result.done()]
                self._waiting = deque(request for request in self._waiting if not request.result.done())
                self._admit()
                if self._running:
                    self._step()
        except Exception as error:
            for request in (*self._running, *self._waiting):
                if not request.result.done():
                    request.result.set_exception(error)
        finally:
            self._running.clear()
            self._waiting.clear()

    def _admit(self) -> None:
        """Start waiting requests, each only if the pool has room for the longest that it could get."""
        promised = sum(request.tokens_left for request in self._running)
        prefill, evicted = 0, False
        while self._waiting and prefill < PREFILL_TOKENS[self._device]:
            request = self._waiting[0]
            path = self._pool.known_path(request.prompt)
            new = request.prompt[len(path) :]
            if len(new) + request.tokens_left + promised <= self._pool.room:
                self._pool.extend(path, new)
                request.path = path
                self._running.append(self._waiting.popleft())
                promised += request.tokens_left
                prefill += len(new)
            elif evicted:
                return
            else:
                resuming = [self._pool.known_path(r.prompt) for r in self._waiting] if self._running else [path]
                self._pool.keep_only([*resuming, *(running.path for running in self._running)])
                evicted = True

    @torch.inference_mode()
    def _step(self) -> None:
        hidden, rows = self._pool.last_hidden([request.path for request in self._running])
        # Identical samples share one distribution.
        sharing: dict[float, dict[int, list[_Request]]] = defaultdict(lambda: defaultdict(list))
        for request, row in zip(self._running, rows, strict=True):
            sharing[request.sampling.temperature][row].append(request)
        size = max(1, LOGITS_PER_CHUNK[self._device] // len(self._head.weight))
        for temperature, by_row in sharing.items():
            distinct = list(by_row)
            for start in range(0, len(distinct), size):
                chunk = distinct[start : start + size]
                self._draw(self._head(hidden[chunk]).float(), temperature, [by_row[row] for row in chunk])

    def _draw(self, logits: Tensor, temperature: float, requests: list[list[_Request]]) -> None:
        width = max(map(len, requests))
        chances = (logits.div_(temperature) if temperature else logits).softmax(-1)
        if temperature:
            draws = [[1 - r.draws.random() for r in row] + [1.0] * (width - len(row)) for row in requests]
            cumulative = chances.cumsum(-1)
            # In (0, total], the first entry to reach a draw is a token with a chance above zero.
            ids = torch.searchsorted(cumulative, cumulative.new_tensor(draws) * cumulative[:, -1:])
        else:
            ids = logits.argmax(-1, keepdim=True).expand(-1, width)
        logprobs = chances.gather(1, ids).log()
        for row, row_ids, row_logprobs in zip(requests, ids.tolist(), logprobs.tolist(), strict=True):
            for request, token, logprob in zip(row, row_ids, row_logprobs, strict=False):
                request.completion.ids.append(token)
                request.completion.logprobs.append(logprob)
                if token in request.stop_ids or not request.tokens_left:
                    request.result.set_result(request.completion)
                else:
                    self._pool.extend(request.path, [token])
