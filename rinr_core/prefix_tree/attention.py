"""Run a transformers model over a prefix tree, so that each node meets only its ancestors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from rinr_core.prefix_tree import flex, gated_delta_kernels
from rinr_core.prefix_tree.architectures import attention_windows, recurrent_layers
from rinr_core.prefix_tree.blocks import plan_blocks
from rinr_core.prefix_tree.gated_delta import Recurrence, Scan, gated_delta_forward
from rinr_core.prefix_tree.tree import Indices, PrefixTree, segments

NAME = "rinr_prefix_tree"

Attention = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]  # of layer, query, key, value and scaling


@dataclass
class Plan:
    """What the layers do in one forward pass. It is made outside them, so a checkpointed layer finds it again."""

    windows: Mapping[int, int]  # by layer
    attention: Mapping[int, Attention]  # by window
    recurrence: Recurrence | None


def adapt(model: Any) -> None:
    """Make the recurrent layers of a model that was loaded with `attn_implementation=NAME` follow the tree too."""
    for layer in _recurrent_modules(model):
        layer.forward = MethodType(_tree_recurrence, layer)


def tree_hidden(model: Any, tree: PrefixTree) -> Tensor:
    """The last hidden state of every node, for training."""
    nodes, windows = np.arange(len(tree)), attention_windows(model.config)
    attention: dict[int, Attention] = {
        window: flex.FlexAttention(tree, window, model.device)
        if flex.suits(model)
        else plan_blocks(tree, nodes, model, window)
        for window in set(windows.values())
    }
    recurrence: Recurrence | None = None
    if recurrent_layers(model.config):
        scan = gated_delta_kernels.KernelScan if gated_delta_kernels.suit(model) else Scan
        recurrence = scan(segments(tree, nodes), model.device)
    return hidden_states(model, tree.tokens, tree.depth, Plan(windows, attention, recurrence))


def hidden_states(model: Any, tokens: Indices, depth: Indices, plan: Plan) -> Tensor:
    """The last hidden state of each query."""
    # Stock recurrent layers would ignore the plan, and run on from each branch into its sibling.
    assert not plan.recurrence or all("forward" in vars(layer) for layer in _recurrent_modules(model)), "call adapt"
    ids, positions = (torch.from_numpy(x)[None].to(model.device) for x in (tokens, depth))
    output = model.get_decoder()(input_ids=ids, position_ids=positions, use_cache=False, tree_plan=plan)
    return output.last_hidden_state[0]


def _recurrent_modules(model: Any) -> list[Any]:
    return [model.get_decoder().layers[layer].linear_attn for layer in recurrent_layers(model.config)]


def _tree_recurrence(layer: Any, hidden_states: Tensor, *, tree_plan: Plan, **_: Any) -> Tensor:
    assert tree_plan.recurrence
    return gated_delta_forward(layer, hidden_states, tree_plan.recurrence)


def _tree_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, scaling: float, tree_plan: Plan, **_: Any
) -> tuple[Tensor, None]:
    """Takes [1, heads, nodes, head size] and returns [1, nodes, heads, head size], as transformers expects."""
    attend = tree_plan.attention[tree_plan.windows[module.layer_idx]]
    # Under autocast, the rotation by position leaves queries and keys in the precision of the weights.
    return attend(module.layer_idx, query.to(value.dtype), key.to(value.dtype), value, scaling), None


AttentionInterface.register(NAME, _tree_attention)
