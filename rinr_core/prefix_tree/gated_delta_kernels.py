"""Qwen3.5's recurrent layers through TRL's Triton kernels for trees, for training on a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.utils import is_triton_available

from rinr_core.prefix_tree.architectures import compute_dtype
from rinr_core.prefix_tree.gated_delta import CHUNK, split_heads
from rinr_core.prefix_tree.tree import ROOT, Segment


def suit(model: Any) -> bool:
    # In fp32 the kernels would round their products to tf32.
    if model.device.type != "cuda" or compute_dtype(model) != torch.bfloat16 or not is_triton_available():
        return False
    from trl.kernels import tree_gated_delta_rule as kernels

    # TRL refuses the backward pass on Hopper with an older Triton, which miscompiles it.
    return kernels.TRITON_ABOVE_3_7_1 or not kernels.IS_NVIDIA_HOPPER


class KernelScan:
    def __init__(self, segments: Sequence[Segment], device: torch.device) -> None:
        number = {ROOT: -1} | {segment.last: at for at, segment in enumerate(segments)}
        levels = [segment.level for segment in segments]
        indices = {
            "tree_cu_seqlens_q": [0, *(segment.rows.stop for segment in segments)],
            "tree_segment_parents": [number[segment.parent] for segment in segments],
            "tree_segment_depths": levels,
        }
        self.layout: dict[str, Any] = {
            **{name: torch.tensor(values, dtype=torch.int32, device=device) for name, values in indices.items()},
            "tree_level_sizes": np.bincount(levels).tolist(),
            "tree_n_chunks": sum(-(-len(segment.rows) // CHUNK) for segment in segments),
        }

    def __call__(self, layer: Any, inputs: Tensor, decay: Tensor, strength: Tensor) -> Tensor:
        from trl.kernels.tree_gated_delta_rule import tree_causal_conv1d, tree_chunk_gated_delta_rule

        # Each takes first the stock function that it replaces, and does not use it.
        convolved = tree_causal_conv1d(None, inputs.mT, layer.conv1d.weight[:, 0], activation="silu", **self.layout)
        read, _ = tree_chunk_gated_delta_rule(
            None, *split_heads(layer, convolved.mT), decay, strength, use_qk_l2norm_in_kernel=True, **self.layout
        )
        return read
