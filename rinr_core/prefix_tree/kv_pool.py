"""One pool of keys and values, indexed by trie node, that every sequence of a sampler shares."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rinr_core.prefix_tree.attention import hidden_states, plan_blocks
from rinr_core.prefix_tree.tree import PrefixTree

ROOT = -1


class KVPool:
    """A sequence is a path of slots. Equal prefixes get equal slots, for as long as the weights stay the same."""

    def __init__(self, model: Any, max_bytes: int, min_slots: int) -> None:
        config, self._model = model.config, model
        self._like = model.get_output_embeddings().weight
        head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        layers, heads = config.num_hidden_layers, config.num_key_value_heads
        self.capacity = max(min_slots, max_bytes // (layers * 2 * heads * head_size * self._like.element_size()))
        self._shape = (2, self.capacity, heads, head_size)
        self._tokens = np.zeros(self.capacity, np.int64)
        self.clear()

    def clear(self) -> None:
        """Forget everything and give the memory back."""
        self._pool: list[Tensor] = []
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

    def keep_only(self, paths: Iterable[list[int]]) -> None:
        kept = set[int]().union(*paths)
        self._slots = {edge: slot for edge, slot in self._slots.items() if slot in kept}
        self._free = [slot for slot in reversed(range(self.capacity)) if slot not in kept]

    @torch.inference_mode()
    def last_hidden(self, paths: Sequence[list[int]]) -> tuple[Tensor, list[int]]:
        """Compute what is new on these paths. Returns the state at each distinct end, and each path's row in it."""
        if not self._pool:
            # A tensor for each layer is small enough to reuse the memory that training has freed.
            self._pool = [self._like.new_empty(self._shape) for _ in range(self._model.config.num_hidden_layers)]
        tree = PrefixTree(paths)  # its tokens are slots
        ends, rows = np.unique([path[-1] for path in tree.paths], return_inverse=True)
        queries = np.union1d(np.flatnonzero(~self._computed[tree.tokens]), ends)
        slots = tree.tokens[queries]

        plan = plan_blocks(tree, queries, self._model, homes=tree.tokens)
        plan.pool, plan.slots = self._pool, torch.from_numpy(slots).to(self._like.device)
        hidden = hidden_states(self._model, self._tokens[slots], tree.depth[queries], plan)
        self._computed[slots] = True
        return hidden[np.searchsorted(queries, ends)], rows.tolist()
