"""A model in this process: one frozen base, and one adapter that takes on each version of the policy in turn."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from peft import get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file, save, save_file

from rinr_core.files import digest, new_folder
from rinr_core.models.allocator import keep_freed_memory, limit_kernel_caches, return_freed_memory
from rinr_core.models.linear import speed_up
from rinr_core.models.loading import ModelSource
from rinr_core.models.local_sampler import LocalSampler
from rinr_core.models.protocols import Chat, Policy
from rinr_core.models.token_chat import ChatFormat, TokenChat
from rinr_core.prefix_tree.kv_pool import KVPool

START = "start"  # the version that the run was given
ADAPTER_FILE = "adapter_model.safetensors"
CPU_POOL_BYTES = 512 * 2**20


@dataclass(frozen=True)
class _Policy:
    id: str
    chat: Callable[[], Chat]


class LocalModel:
    def __init__(self, source: ModelSource, versions: Path, seed: int) -> None:
        keep_freed_memory()
        limit_kernel_caches()
        self.network = source.load(seed)
        self._versions = versions
        self._base_id = digest(source.base, source.fingerprint, source.hardware, source.settings.max_context)
        self._start = {name: weight.clone() for name, weight in self._adapter().items()}
        self._active: str | None = START
        self._layers = speed_up(self.network)

        context = min(source.settings.max_context, source.config.max_position_embeddings)
        declared = self.network.generation_config.eos_token_id or []
        self.format = ChatFormat(source.tokenizer, [declared] if isinstance(declared, int) else declared, context)
        pool_bytes = torch.cuda.mem_get_info()[0] // 8 if source.device == "cuda" else CPU_POOL_BYTES
        self._pool = KVPool(self.network, min(pool_bytes, 8 * 2**30), min_slots=context)
        self._sampler = LocalSampler(self.network, self._pool)

    def policy(self, version: str) -> Policy:
        def chat() -> Chat:
            self._activate(version)
            return TokenChat(self._sampler, self.format)

        return _Policy(digest(self._base_id, version), chat)

    def start_training(self, version: str) -> None:
        """Load a version for a trainer, which will change it in place."""
        self._activate(version)
        self._active = None
        self.drop_cache()
        return_freed_memory()

    def policy_in_training(self) -> Policy:
        """The adapter as it is right now; good until the next update."""
        self._weights_changed()
        return _Policy("in training", lambda: TokenChat(self._sampler, self.format))

    def drop_cache(self) -> None:
        self._pool.clear()

    def save(self) -> str:
        """Store the adapter as a PEFT folder under the hash of its weights, which is its version."""
        weights = self._adapter()
        version = hashlib.sha256(save(weights)).hexdigest()[:16]
        if not (self._versions / version).exists():
            with new_folder(self._versions / version) as folder:
                save_file(weights, folder / ADAPTER_FILE, metadata={"format": "pt"})
                self.network.peft_config["default"].save_pretrained(folder)
        return version

    def _adapter(self) -> dict[str, torch.Tensor]:
        return get_peft_model_state_dict(self.network, save_embedding_layers=False)

    def _activate(self, version: str) -> None:
        if version != self._active:
            weights = self._start if version == START else load_file(self._versions / version / ADAPTER_FILE)
            set_peft_model_state_dict(self.network, weights)
            self._weights_changed()
            self._active = version

    def _weights_changed(self) -> None:
        self.drop_cache()
        for layer in self._layers:
            layer.refresh()
