"""Attention over a prefix tree: queries go in blocks, and each block gathers the keys that it can see."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from rinr_core.prefix_tree.tree import Indices, PrefixTree

NAME = "rinr_prefix_tree"

# Architectures whose only mixing between positions is full causal attention, and whose head is a bare matrix.
EXACT_FOR = ("llama", "mistral", "qwen2", "qwen3", "smollm3")

MAX_BLOCK = 1024
KEYS_MULTIPLE = 32  # kernels are built for each shape, and are quickest on round ones
# Costs in units of one query-key pair: of fetching a key, and of launching a block's kernels.
KEY_COST = 4
BLOCK_COST = {"cpu": 15_000, "cuda": 3_000_000}


def unsupported(config: Any) -> str | None:
    """Why the tree would not be exact for this model, if it would not."""
    if config.model_type not in EXACT_FOR:
        return f"its architecture is {config.model_type}, and rinr supports {', '.join(EXACT_FOR)}"
    if getattr(config, "sliding_window", None):
        return "it uses sliding-window attention"
    if config.rope_parameters["rope_type"] in ("dynamic", "longrope"):
        return "its position encoding changes with the length of the batch"
    if config.attention_dropout:
        return "it uses attention dropout"
    return None


@dataclass
class Plan:
    """What each layer's attention does in one forward pass."""

    keys: Tensor  # the keys of every block, one block after the other
    masks: list[Tensor]  # a block's [queries x heads per key, keys]; additive
    pool: list[Tensor] | None = (
        None  # in sampling, each layer's [2, kv heads, slots, head size]; `keys` then names slots
    )
    slots: Tensor | None = None  # where the queries' own keys go in the pool


def plan_blocks(tree: PrefixTree, queries: Indices, model: Any) -> Plan:
    """Cut `queries`, which are ascending nodes, where the pairs that a mask would throw away cost the least."""
    like = model.get_output_embeddings().weight
    heads_per_key = model.config.num_attention_heads // model.config.num_key_value_heads
    keys, masks = [], []
    while len(queries):
        ahead = queries[:MAX_BLOCK]
        rows = np.arange(1, len(ahead) + 1)
        seen = tree.depth[ahead[0]] + ahead - ahead[0] + 1  # the first query's ancestors, then all nodes up to the last
        waste = seen * (rows + KEY_COST) + BLOCK_COST[like.device.type] - np.cumsum(tree.depth[ahead] + 1)
        block, queries = np.split(queries, [int(np.argmin(waste / rows)) + 1])
        visible = np.flatnonzero(tree.subtree_end[: block[-1] + 1] > block[0])
        hidden = (visible > block[:, None]) | (tree.subtree_end[visible] <= block[:, None])
        padding = -len(visible) % KEYS_MULTIPLE
        hidden = np.pad(hidden, ((0, 0), (0, padding)), constant_values=True).repeat(heads_per_key, 0)
        keys.append(np.pad(visible, (0, padding), "edge"))
        masks.append(like.new_zeros(hidden.shape).masked_fill_(torch.from_numpy(hidden).to(like.device), -torch.inf))
    return Plan(torch.from_numpy(np.concatenate(keys)).to(like.device), masks)


def tree_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, scaling: float, tree_plan: Plan, **_: Any
) -> tuple[Tensor, None]:
    """Takes [1, heads, nodes, head size] and returns [1, nodes, heads, head size], as transformers expects."""
    plan, key, value = tree_plan, key[0], value[0]
    if plan.pool is not None and plan.slots is not None:
        key = plan.pool[module.layer_idx][0].index_copy_(1, plan.slots, key)
        value = plan.pool[module.layer_idx][1].index_copy_(1, plan.slots, value)
    # The heads that share a key become neighbouring rows, so that one product serves them all.
    heads, nodes, size = query.shape[1:]
    folded = query[0].unflatten(0, (len(key), -1)).transpose(1, 2).reshape(len(key), -1, size)
    rows, columns = zip(*(mask.shape for mask in plan.masks), strict=True)
    blocks = zip(
        folded.split(rows, 1),
        key.index_select(1, plan.keys).split(columns, 1),
        value.index_select(1, plan.keys).split(columns, 1),
        plan.masks,
        strict=True,
    )
    output = torch.cat([_attend(*block, scaling) for block in blocks], 1)
    return output.unflatten(1, (nodes, -1)).transpose(0, 1).reshape(1, nodes, heads, size), None


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    if query.is_cpu:
        return _PlainAttention.apply(query, key, value, mask, scale)
    return scaled_dot_product_attention(query[None], key[None], value[None], mask, scale=scale)[0]


class _PlainAttention(torch.autograd.Function):
    """Attention as bare matrix products, which use a CPU's bf16 instructions where torch's fused kernel does not.

    The weights are recomputed for the backward pass: kept, they would take more memory than all else.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(query, key, value, mask)
        ctx.scale = scale
        return torch.baddbmm(mask, query, key.mT, alpha=scale).softmax(-1) @ value

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        (query, key, value, mask), d_output = ctx.saved_tensors, gradients[0].contiguous()
        weights = torch.baddbmm(mask, query, key.mT, alpha=ctx.scale).softmax(-1)
        d_scores = torch._softmax_backward_data(d_output @ value.mT, weights, -1, weights.dtype)
        return (d_scores @ key).mul_(ctx.scale), d_scores.mT @ (query * ctx.scale), weights.mT @ d_output, None, None


def hidden_states(model: Any, tokens: Indices, depth: Indices, plan: Plan) -> Tensor:
    """The last hidden state of each query. The model must have been loaded with `attn_implementation=NAME`."""
    ids, positions = (torch.from_numpy(x)[None].to(plan.keys.device) for x in (tokens, depth))
    output = model.get_decoder()(input_ids=ids, position_ids=positions, use_cache=False, tree_plan=plan)
    return output.last_hidden_state[0]


AttentionInterface.register(NAME, tree_attention)
