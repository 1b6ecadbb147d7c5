"""The pool of a model with recurrent layers, whose states are too large to keep at every node."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rinr_core.prefix_tree.architectures import recurrent_layers
from rinr_core.prefix_tree.gated_delta import Recurrence, Scan, State
from rinr_core.prefix_tree.kv_pool import KVPool
from rinr_core.prefix_tree.tree import Indices, PrefixTree, segments

MIN_STATES = 4


class RecurrentPool(KVPool):
    """Half of its memory holds states: one at the end of each live path, and the rest where others may resume.

    A path is computed from its last kept state on, so losing a state costs only time.
    """

    def __init__(self, model: Any, max_bytes: int, min_slots: int) -> None:
        super().__init__(model, max_bytes // 2, min_slots)
        layers = recurrent_layers(model.config)
        layer = model.get_decoder().layers[layers[0]].linear_attn
        tail, memory = (layer.conv_kernel_size - 1) * layer.conv_dim, layer.head_k_dim * layer.value_dim
        state_bytes = len(layers) * (tail * model.dtype.itemsize + memory * torch.float32.itemsize)
        self._max_states = max(MIN_STATES, max_bytes // 2 // state_bytes)
        self.max_paths = self._max_states * 3 // 4

    def clear(self) -> None:
        super().clear()
        self._states: dict[int, dict[int, State]] = {}  # by layer, then by slot
        self._kept: list[int] = []  # the slots that have a state, the most useful first
        self._ends = set[int]()  # of the last pass's paths

    def pending(self, path: list[int]) -> list[int]:
        return path[_resume_at(np.isin(path, self._kept)) :]

    def keep_only(self, paths: Iterable[list[int]]) -> None:
        super().keep_only(paths)
        free = set(self._free)
        self._kept = [slot for slot in self._kept if slot not in free]

    def _plan(self, tree: PrefixTree, ends: Indices) -> tuple[Indices, Recurrence]:
        has_state, computed = np.isin(tree.tokens, self._kept), self._computed[tree.tokens]
        queries = np.unique(np.concatenate([path[_resume_at(has_state[path]) :] for path in tree.paths]))
        # Besides branch points, a state is worth having where a path leaves what the pool knew, and one token before
        # the end of a prompt, from where the same prompt can get its logits again.
        known = tree.parent[~computed & computed[tree.parent]]
        runs = segments(tree, queries, stops=[*ends, *tree.parent[ends], *known])
        scan = Scan(runs, self._like.device)

        resumed = {node: int(tree.tokens[node]) for node in np.flatnonzero(has_state).tolist()}
        slots = resumed | {run.last: int(tree.tokens[run.last]) for run in runs}
        self._choose_kept(tree.tokens[ends].tolist(), [slots[n] for n in sorted(slots, key=tree.depth.__getitem__)])
        fresh = {slots[run.last]: run.last for run in runs}

        def recurrence(layer: Any, inputs: Tensor, decay: Tensor, strength: Tensor) -> Tensor:
            # Old states give way layer by layer, so that both sets are never whole at once.
            old = self._states.pop(layer.layer_idx, {})
            states = {node: old[slot] for node, slot in resumed.items()}
            read = scan.run(layer, inputs, decay, strength, states)
            self._states[layer.layer_idx] = {
                # A view would hold on to its whole batch.
                slot: State(*map(Tensor.clone, states[fresh[slot]])) if slot in fresh else old[slot]
                for slot in self._kept
            }
            return read

        return queries, recurrence

    def _choose_kept(self, ends: list[int], on_paths: list[int]) -> None:
        """Live ends come first, then the states above them from the root down, then the others by their last use.

        An end that a path has moved on from goes. One that no path has moved on from is the end of a turn, and stays.
        """
        passed = self._ends.intersection(on_paths)
        reusable = [slot for slot in (*on_paths, *self._kept) if slot not in passed]
        self._kept = list(dict.fromkeys([*ends, *reusable]))[: self._max_states]
        self._ends = set(ends)


def _resume_at(has_state: np.ndarray) -> int:
    """Where a path's computation starts. Its end is always computed, since no hidden state is kept."""
    return int(np.flatnonzero(has_state[:-1]).max(initial=-1)) + 1
