"""Keep a server on the current LoRA adapter, by hot-loading."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path

from rinr_core.models.vllm.api import Api, Model, Refusal
from rinr_core.models.vllm.full_weights import UNSEEN, weight_version
from rinr_core.models.vllm.launch import Served
from rinr_core.models.vllm.staging import PREFIX, Weights, idle_adapter, loud_twin

NO_EFFECT = 1e-4  # in a log-probability


class Adapters:
    def __init__(self, api: Api, served: Served, scratch: Path) -> None:
        self._api, self._served, self._scratch = api, served, scratch
        self._base = self.model = ""
        self._loaded: set[str] = set()
        self._are_applied = False

    async def check(self, base: Model) -> None:
        self._base = base.id
        with suppress(Refusal):  # without the development routes its weights cannot have been replaced
            if (await weight_version(self._api)).startswith(PREFIX):
                raise self._api.unfit("holds the weights of a run with full fine-tuning", "Restart it")
        with suppress(Refusal):  # a model with no o_proj refuses it, but only after the checks that matter
            async with self._on_trial(idle_adapter(self._served.max_lora_rank, self._scratch)):
                pass

    async def load(self, weights: Weights | None) -> None:
        if weights and not self._are_applied:
            await self._require_effect(weights.folder)
        for name in list(self._loaded):
            await self._unload(name)
        if weights:
            await self._load(weights)
        self.model = weights.name if weights else self._base

    async def confirm(self) -> None:
        """A server that has lost the adapter refuses its name, so there is nothing to ask."""

    async def _require_effect(self, folder: Path) -> None:
        async with self._on_trial(loud_twin(folder, self._scratch)) as twin:
            plain, adapted = await self._api.probe(self._base), await self._api.probe(twin)
        if plain.ids == adapted.ids and abs(plain.logprobs[0] - adapted.logprobs[0]) < NO_EFFECT:
            problem = f"loads the adapter in {folder} but applies none of it"
            raise self._api.unfit(problem, "Drop its --lora-target-modules, if any, or set vllm.use to never")
        self._are_applied = True

    @asynccontextmanager
    async def _on_trial(self, weights: Weights) -> AsyncIterator[str]:
        await self._load(weights)
        yield weights.name
        await self._unload(weights.name)
        shutil.rmtree(weights.folder)

    async def _load(self, weights: Weights) -> None:
        self._loaded.add(weights.name)
        try:
            await self._api.send("/v1/load_lora_adapter", {"lora_name": weights.name, "lora_path": str(weights.folder)})
        except Refusal as refusal:
            said, rank = str(refusal), f"--max-lora-rank {self._served.max_lora_rank}"
            if "No adapter found" in said:
                raise self._api.unfit(f"cannot see {weights.folder}", UNSEEN) from refusal
            if "max_lora_rank" in said:
                raise self._api.unfit("takes no adapter of this rank", f"Start it with {rank}") from refusal
            if refusal.status == HTTPStatus.NOT_FOUND or "LoRA is not enabled" in said:
                remedy = (
                    f"Start it with --enable-lora {rank}, and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 in its environment"
                )
                raise self._api.unfit("does not load adapters", remedy) from refusal
            raise

    async def _unload(self, name: str) -> None:
        try:
            await self._api.send("/v1/unload_lora_adapter", {"lora_name": name})
        except Refusal as refusal:
            if refusal.status != HTTPStatus.NOT_FOUND:  # a restart has done it
                raise
        self._loaded.remove(name)
