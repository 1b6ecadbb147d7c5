"""Attention over a whole prefix tree in one FlexAttention kernel, for training on Hopper GPUs."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import pad

from rinr_core.prefix_tree.architectures import compute_dtype
from rinr_core.prefix_tree.tree import PrefixTree

TILE = 128  # FlexAttention's own block size


def suits(model: Any) -> bool:
    return (
        model.device.type == "cuda"
        and not torch.version.hip  # AMD's accelerators also report a capability of 9
        and torch.cuda.get_device_capability(model.device)[0] == 9
        and compute_dtype(model) == torch.bfloat16
    )


@cache
def _kernel() -> Callable[..., Any]:
    # torch compiles for the first length that it meets, and once more for all others. With `fullgraph` it raises where
    # it would otherwise fall back to code that holds every pair's score.
    return torch.compile(flex_attention, fullgraph=True)


class FlexAttention:
    def __init__(self, tree: PrefixTree, window: int, device: torch.device) -> None:
        # torch would compile again for a single tile, or for a length under one. A filler node sees only itself.
        size = max(2, -(-len(tree) // TILE)) * TILE
        depth = np.pad(tree.depth, (0, size - len(tree)), "edge")
        end = np.concatenate([tree.subtree_end, np.arange(len(tree), size) + 1])
        # The window is data, so that all layers share one kernel.
        depths, ends, horizons = (
            torch.tensor(x, dtype=torch.int32, device=device) for x in (depth, end, depth - window)
        )

        def sees(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (key <= query) & (query < ends[key]) & (depths[key] > horizons[query])

        # Tiles of queries by tiles of keys, judged by their extremes. `create_block_mask` would try every pair.
        depth, end, start = depth.reshape(-1, TILE), end.reshape(-1, TILE), np.arange(0, size, TILE)
        first, shallowest, deepest = start[:, None], depth.min(1), depth.max(1)
        some = (start <= first) & (first < end.max(1)) & (deepest > shallowest[:, None] - window)
        every = (start < first) & (first + TILE <= end.min(1)) & (shallowest > deepest[:, None] - window)
        self.mask = BlockMask.from_kv_blocks(
            *_listed(some & ~every, device), *_listed(every, device), BLOCK_SIZE=TILE, mask_mod=sees
        )

    def __call__(self, _layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        nodes = query.size(2)
        # Other strides, or another state of autocast, would each mean one more compilation.
        padded = (pad(x, (0, 0, 0, self.mask.shape[-1] - nodes)).contiguous() for x in (query, key, value))
        with torch.autocast(query.device.type, enabled=False):
            output = _kernel()(*padded, block_mask=self.mask, scale=scaling, enable_gqa=True)
        return output[:, :, :nodes].transpose(1, 2)


def _listed(tiles: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
    """How many tiles each row holds, and its columns with those first. One mask serves every head."""
    rows = torch.tensor(tiles, dtype=torch.int32, device=device)[None, None]
    return rows.sum(-1).int(), rows.argsort(dim=-1, descending=True, stable=True).int()
