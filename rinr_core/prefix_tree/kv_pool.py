"""One pool of keys and values, indexed by trie node, that every sequence of a sampler shares."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rinr_core.prefix_tree.architectures import attention_windows
from rinr_core.prefix_tree.attention import Plan, hidden_states
from rinr_core.prefix_tree.blocks import plan_blocks
from rinr_core.prefix_tree.gated_delta import Recurrence
from rinr_core.prefix_tree.tree import ROOT, Indices, PrefixTree


class KVPool:
    """A sequence is a path of slots. Equal prefixes get equal slots, for as long as the weights stay the same."""

    def __init__(self, model: Any, max_bytes: int, min_slots: int) -> None:
        config, self._model = model.config, model
        self._like = model.get_output_embeddings().weight
        head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._windows = attention_windows(config)
        layers, heads = len(self._windows), config.num_key_value_heads
        self.capacity = max(min_slots, max_bytes // (layers * 2 * heads * head_size * self._like.element_size()))
        self.max_paths = self.capacity  # in one pass
        self._shape = (2, self.capacity, heads, head_size)
        self._tokens = np.zeros(self.capacity, np.int64)
        self.clear()

    def clear(self) -> None:
        """Forget everything and give the memory back."""
        self._pool: dict[int, Tensor] = {}
        self._slots: dict[tuple[int, int], int] = {}  # (parent's slot, token) -> slot
        self._free = list(reversed(range(self.capacity)))
        self._computed = np.zeros(self.capacity, bool)

    @property
    def room(self) -> int:
        return len(self._free)

    def known_path(self, tokens: Sequence[int]) -> list[int]:
        """The slots of the longest prefix that the pool holds."""
        path, slot = [], ROOT
        for token in tokens:
            if (slot := self._slots.get((slot, token), ROOT)) == ROOT:
                break
            path.append(slot)
        return path

    def extend(self, path: list[int], tokens: Iterable[int]) -> None:
        for token in tokens:
            edge = (path[-1] if path else ROOT, token)
            if (slot := self._slots.get(edge)) is None:
                slot = self._slots[edge] = self._free.pop()
                self._tokens[slot], self._computed[slot] = token, False
            path.append(slot)

    def pending(self, path: list[int]) -> list[int]:
        """The slots that the next pass has to compute for this path."""
        return path[min(int(self._computed[path].sum()), len(path) - 1) :]

    def keep_only(self, paths: Iterable[list[int]]) -> None:
        kept = set[int]().union(*paths)
        self._slots = {edge: slot for edge, slot in self._slots.items() if slot in kept}
        self._free = [slot for slot in reversed(range(self.capacity)) if slot not in kept]

    @torch.inference_mode()
    def last_hidden(self, paths: Sequence[list[int]]) -> tuple[Tensor, list[int]]:
        """Compute what is new on these paths. Returns the state at each distinct end, and each path's row in it."""
        if not self._pool:
            # A tensor for each layer is small enough to reuse the memory that training has freed.
            self._pool = {layer: self._like.new_empty(self._shape) for layer in self._windows}
        tree = PrefixTree(paths)  # its tokens are slots
        ends, rows = np.unique([path[-1] for path in tree.paths], return_inverse=True)
        queries, recurrence = self._plan(tree, ends)
        slots = tree.tokens[queries]

        blocks = {w: plan_blocks(tree, queries, self._model, w, tree.tokens) for w in set(self._windows.values())}
        for attention in blocks.values():
            attention.pool, attention.slots = self._pool, torch.from_numpy(slots).to(self._like.device)
        plan = Plan(self._windows, blocks, recurrence)
        hidden = hidden_states(self._model, self._tokens[slots], tree.depth[queries], plan)
        self._computed[slots] = True
        return hidden[np.searchsorted(queries, ends)], rows.tolist()

    def _plan(self, tree: PrefixTree, ends: Indices) -> tuple[Indices, Recurrence | None]:
        """The nodes to compute, and how recurrent layers run over them."""
        return np.union1d(np.flatnonzero(~self._computed[tree.tokens]), ends), None
