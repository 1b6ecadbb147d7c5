"""Attention over a prefix tree: queries go in blocks, and each block gathers the keys that it can see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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


class Block(NamedTuple):
    mask: Tensor  # additive, [queries x heads per key, keys]
    common: int  # every query sees this many of the first keys


@dataclass
class Plan:
    """What each layer's attention does in one forward pass."""

    blocks: list[Block]
    keys: Tensor  # rows of a [nodes x kv heads, head size] matrix, by block, then head, then key
    pool: list[Tensor] | None = None  # in sampling, each layer's [2, slots, kv heads, head size]
    slots: Tensor | None = None  # where the queries' own keys go in the pool


def plan_blocks(tree: PrefixTree, queries: Indices, model: Any, homes: Indices | None = None) -> Plan:
    """Cut `queries`, which are ascending nodes, where the pairs that a mask would throw away cost the least.

    `homes` says where each node's key is stored, if not at the node's own number.
    """
    like, kv_heads = model.get_output_embeddings().weight, model.config.num_key_value_heads
    keys, blocks = [], []
    while len(queries):
        ahead = queries[:MAX_BLOCK]
        rows = np.arange(1, len(ahead) + 1)
        seen = tree.depth[ahead[0]] + ahead - ahead[0] + 1  # the first query's ancestors, then all nodes up to the last
        waste = seen * (rows + KEY_COST) + BLOCK_COST[like.device.type] - np.cumsum(tree.depth[ahead] + 1)
        block, queries = np.split(queries, [int(np.argmin(waste / rows)) + 1])

        visible = np.flatnonzero(tree.subtree_end[: block[-1] + 1] > block[0])
        hidden = (visible > block[:, None]) | (tree.subtree_end[visible] <= block[:, None])
        padding = -len(visible) % KEYS_MULTIPLE
        stored = np.pad(visible if homes is None else homes[visible], (0, padding), "edge")
        keys.append((stored * kv_heads + np.arange(kv_heads)[:, None]).ravel())
        masked = torch.from_numpy(np.pad(hidden, ((0, 0), (0, padding)), constant_values=True)).to(like.device)
        mask = like.new_zeros(masked.shape).masked_fill_(masked, -torch.inf)
        common = int((~hidden.any(0)).sum())  # the ancestors that all share, which come first
        blocks.append(Block(mask.repeat_interleave(model.config.num_attention_heads // kv_heads, 0), common))
    return Plan(blocks, torch.from_numpy(np.concatenate(keys)).to(like.device))


def tree_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, scaling: float, tree_plan: Plan, **_: Any
) -> tuple[Tensor, None]:
    """Takes [1, heads, nodes, head size] and returns [1, nodes, heads, head size], as transformers expects."""
    plan, (heads, nodes, size), kv_heads = tree_plan, query.shape[1:], key.size(1)

    def by_block(states: Tensor, side: int) -> Sequence[Tensor]:
        stored = states[0].transpose(0, 1)
        if plan.pool is not None and plan.slots is not None:
            stored = plan.pool[module.layer_idx][side].index_copy_(0, plan.slots, stored)
        parts = stored.flatten(0, 1).index_select(0, plan.keys).split([kv_heads * b.mask.size(1) for b in plan.blocks])
        return [part.view(kv_heads, -1, size) for part in parts]

    # The heads that share a key become neighbouring rows, so that one product serves them all.
    folded = query[0].unflatten(0, (kv_heads, -1)).transpose(1, 2).reshape(kv_heads, -1, size) * scaling
    queries = folded.split([len(block.mask) for block in plan.blocks], 1)
    output = torch.cat(list(map(_attend, queries, by_block(key, 0), by_block(value, 1), plan.blocks)), 1)
    return output.unflatten(1, (nodes, -1)).transpose(0, 1).reshape(1, nodes, heads, size), None


def _attend(query: Tensor, key: Tensor, value: Tensor, block: Block) -> Tensor:
    if not query.is_cpu:
        return scaled_dot_product_attention(query[None], key[None], value[None], block.mask, scale=1.0)[0]
    if torch.is_grad_enabled():
        return _PlainAttention.apply(query.contiguous(), key, value, block)
    return _weights(query, key, block).bmm(value)


def _weights(query: Tensor, key: Tensor, block: Block) -> Tensor:
    scores = query.bmm(key.mT)
    scores[..., block.common :].add_(block.mask[:, block.common :])
    return scores.softmax(-1)


class _PlainAttention(torch.autograd.Function):
    """Attention as bare matrix products, which use a CPU's bf16 instructions where torch's fused kernel does not.

    The weights are recomputed for the backward pass: kept, they would take more memory than all else.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, block: Block) -> Tensor:
        ctx.save_for_backward(query, key, value)
        ctx.block = block
        return _weights(query, key, block).bmm(value)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (query, key, value), d_output = ctx.saved_tensors, gradients[0].contiguous()
        weights = _weights(query, key, ctx.block)
        d_scores = torch._softmax_backward_data(d_output.bmm(value.mT), weights, -1, weights.dtype)
        return d_scores.bmm(key), d_scores.mT.bmm(query), weights.mT.bmm(d_output), None


def hidden_states(model: Any, tokens: Indices, depth: Indices, plan: Plan) -> Tensor:
    """The last hidden state of each query. The model must have been loaded with `attn_implementation=NAME`."""
    ids, positions = (torch.from_numpy(x)[None].to(plan.keys.device) for x in (tokens, depth))
    output = model.get_decoder()(input_ids=ids, position_ids=positions, use_cache=False, tree_plan=plan)
    return output.last_hidden_state[0]


def tree_hidden(model: Any, tree: PrefixTree) -> Tensor:
    """The last hidden state of every node, for training."""
    return hidden_states(model, tree.tokens, tree.depth, plan_blocks(tree, np.arange(len(tree)), model))


AttentionInterface.register(NAME, tree_attention)
