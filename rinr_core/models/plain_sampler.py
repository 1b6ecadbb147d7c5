"""Sampling from any causal model through its own attention, cache and head."""

import inspect
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from peft import PeftModel
from transformers import DynamicCache

from rinr_core.models.batch_sampler import BatchSampler, Request

MAX_RUNNING = 64  # bounds the state that recurrent layers keep, which no count of tokens does


@dataclass
class _Cohort:
    """Requests that started together with prompts of one length. They need no padding, which some models mishandle."""

    rows: list[tuple[Request, int]]  # each request, and its row in the cache
    cache: Any = None
    size: int = 0  # rows in the cache


class PlainSampler(BatchSampler):
    def __init__(self, model: Any, max_bytes: int, min_tokens: int) -> None:
        config = model.config.get_text_config()
        # As if every layer kept a key and a value as wide as the model, which few exceed.
        token_bytes = 2 * config.num_hidden_layers * config.hidden_size * model.dtype.itemsize
        super().__init__(model, max(min_tokens, max_bytes // token_bytes))
        self._model = model
        stock = model.get_base_model() if isinstance(model, PeftModel) else model
        self._takes_positions = "position_ids" in inspect.signature(stock.forward).parameters
        # LongRoPE encodes every position anew once a sequence outgrows this length, so older keys are of no use.
        rope = getattr(config, "rope_parameters", None) or {}
        self._short = rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None
        self._cohorts: list[_Cohort] = []

    def clear(self) -> None:
        self._cohorts = []

    def _admit(self) -> None:
        room = self._capacity - sum(request.max_length for request in self._running)
        prompts, by_length = set[tuple[int, ...]](), defaultdict(list)
        while self._waiting and len(self._running) < MAX_RUNNING:
            request = self._waiting[0]
            prompt, room = tuple(request.prompt), room - request.max_length
            if room < 0 or (prompt not in prompts and sum(map(len, prompts)) >= self._max_prefill):
                break
            self._running.append(self._waiting.popleft())
            by_length[len(prompt)].append((request, 0))
            prompts.add(prompt)
        self._cohorts += map(_Cohort, by_length.values())

    def _step(self) -> None:
        for cohort in self._cohorts:
            cohort.rows = [(request, row) for request, row in cohort.rows if not request.result.done()]
        self._cohorts = [cohort for cohort in self._cohorts if cohort.rows]
        training = self._model.training
        self._model.eval()  # a trainer may have switched dropout on
        try:
            for cohort in self._cohorts:
                self._step_cohort(cohort)
        finally:
            self._model.train(training)

    @torch.inference_mode()
    def _step_cohort(self, cohort: _Cohort) -> None:
        requests = [request for request, _ in cohort.rows]
        sequences = [(*request.prompt, *request.completion.ids) for request in requests]
        sources = {sequence: row for sequence, (_, row) in zip(sequences, cohort.rows, strict=True)}
        ids = torch.tensor(list(sources), device=self._model.device)
        inputs = {"input_ids": ids}
        if self._takes_positions:  # not every model counts on from its cache
            inputs["position_ids"] = torch.arange(ids.size(1), device=ids.device).repeat(len(ids), 1)
        if cohort.cache is not None and ids.size(1) - 1 != self._short:
            # As in beam search: rows fork where samples part, and leave when they finish.
            if (order := list(sources.values())) != list(range(cohort.size)):
                cohort.cache.reorder_cache(ids.new_tensor(order))
            inputs = {name: x[:, -1:] for name, x in inputs.items()} | {"cache": cohort.cache}
        output = self._model(**inputs, use_cache=True, logits_to_keep=1)
        # A model that keeps its state in some way of its own reads the whole sequence at every step.
        cohort.cache = output.cache if type(output.get("cache")) is DynamicCache else None
        rows = list(map(list(sources).index, sequences))
        cohort.rows, cohort.size = list(zip(requests, rows, strict=True)), len(sources)
        self._advance(requests, rows, lambda chunk: output.logits[chunk, -1])
