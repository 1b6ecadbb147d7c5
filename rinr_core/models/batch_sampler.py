"""Continuous batching: every running sequence gets one more token in each step."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from rinr_core.models.protocols import Completion, Heard, Sampling
from rinr_core.prefix_tree.logprobs import LOGITS_PER_CHUNK

# New prompt tokens in one pass, which bounds its activations.
PREFILL_TOKENS = {"cpu": 1024, "cuda": 16384}


@dataclass
class Request:
    prompt: Sequence[int]
    sampling: Sampling
    stop_ids: frozenset[int]
    draws: random.Random  # its own, so that a sample does not depend on its neighbours in the batch
    result: asyncio.Future[Completion]
    heard: Heard | None = None
    path: list[int] = field(default_factory=list)  # its slots, if the sampler has a pool
    completion: Completion = field(default_factory=lambda: Completion([], []))

    @property
    def max_length(self) -> int:
        return len(self.prompt) + self.sampling.max_tokens

    @property
    def tokens_left(self) -> int:
        return self.sampling.max_tokens - len(self.completion.ids)


class BatchSampler(ABC):
    """The queue and the drawing of tokens. A subclass runs the model."""

    def __init__(self, model: Any, capacity: int) -> None:
        device, vocabulary = model.device.type, model.config.get_text_config().vocab_size
        self._capacity = capacity  # in tokens
        self._max_prefill = PREFILL_TOKENS[device]
        self._rows_per_chunk = max(1, LOGITS_PER_CHUNK[device] // vocabulary)
        self._waiting: deque[Request] = deque()
        self._running: list[Request] = []
        self._worker: asyncio.Task[None] | None = None

    async def sample(
        self, prompt: Sequence[int], sampling: Sampling, stop_ids: frozenset[int], heard: Heard | None = None
    ) -> Completion:
        if len(prompt) + sampling.max_tokens > self._capacity:
            raise ValueError(f"{len(prompt)} + {sampling.max_tokens} tokens do not fit the sampler's pool")
        result = asyncio.get_running_loop().create_future()
        self._waiting.append(Request(prompt, sampling, stop_ids, random.Random(sampling.seed), result, heard))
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
            self.clear()  # the step may have written half of its state
        finally:
            self._running.clear()
            self._waiting.clear()

    @abstractmethod
    def clear(self) -> None:
        """Forget all cached state and free its memory. No request may be in flight."""

    @abstractmethod
    def _admit(self) -> None:
        """Move as many requests as fit from waiting to running."""

    @abstractmethod
    def _step(self) -> None:
        """Give every running request its next token."""

    def _advance(self, requests: list[Request], rows: list[int], logits: Callable[[list[int]], Tensor]) -> None:
        """Draw a token for each request from the logits of its row. Identical samples share one row."""
        sharing: dict[float, dict[int, list[Request]]] = defaultdict(lambda: defaultdict(list))
        for request, row in zip(requests, rows, strict=True):
            sharing[request.sampling.temperature][row].append(request)
        for temperature, by_row in sharing.items():
            distinct = list(by_row)
            for start in range(0, len(distinct), self._rows_per_chunk):
                chunk = distinct[start : start + self._rows_per_chunk]
                _draw(logits(chunk).float(), temperature, [by_row[row] for row in chunk])


def _draw(logits: Tensor, temperature: float, requests: list[list[Request]]) -> None:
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
            if request.heard:
                request.heard([token])
            if token in request.stop_ids or not request.tokens_left:
                request.result.set_result(request.completion)
