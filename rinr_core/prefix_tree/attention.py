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
# Costs in units of one query-key pair: of fetching a key, and of launching a block's kernels.
KEY_COST = 4
BLOCK_COST = {"cpu": 6_000, "cuda": 3_000_000}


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
    masks: list[Tensor]  # a block's [queries, keys]; additive
    pool: Tensor | None = None  # [layers, 2, kv heads, slots, head size], in sampling; `keys` then names slots
    slots: Tensor | None = None  # where the queries' own keys go in the pool


def plan_blocks(tree: PrefixTree, queries: Indices, like: Tensor) -> Plan:
    """Cut `queries`, which are ascending nodes, where the pairs that a mask would throw away cost the least."""
    keys, masks = [], []
    while len(queries):
        ahead = queries[:MAX_BLOCK]
        rows = np.arange(1, len(ahead) + 1)
        seen = tree.depth[ahead[0]] + ahead - ahead[0] + 1  # the first query's ancestors, then all nodes up to the last
        waste = seen * (rows + KEY_COST) + BLOCK_COST[like.device.type] - np.cumsum(tree.depth[ahead] + 1)
        block, queries = np.split(queries, [int(np.argmin(waste / rows)) + 1])
        visible = np.flatnonzero(tree.subtree_end[: block[-1] + 1] > block[0])
        hidden = (visible > block[:, None]) | (tree.subtree_end[visible] <= block[:, None])
        keys.append(visible)
        masks.append(like.new_zeros(hidden.shape).masked_fill_(torch.from_numpy(hidden).to(like.device), -torch.inf))
    return Plan(torch.from_numpy(np.concatenate(keys)).to(like.device), masks)


def tree_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, scaling: float, tree_plan: Plan, **_: Any
) -> tuple[Tensor, None]:
    """Takes [1, heads, nodes, head size] and returns [1, nodes, heads, head size], as transformers expects."""
    plan, key, value = tree_plan, key[0], value[0]
    if plan.pool is not None and plan.slots is not None:
        key = plan.pool[module.layer_idx, 0].index_copy_(1, plan.slots, key)
        value = plan.pool[module.layer_idx, 1].index_copy_(1, plan.slots, value)
    rows, columns = zip(*(mask.shape for mask in plan.masks), strict=True)
    blocks = zip(
        query.split(rows, 2),
        key.index_select(1, plan.keys)[None].split(columns, 2),
        value.index_select(1, plan.keys)[None].split(columns, 2),
        plan.masks,
        strict=True,
    )
    outputs = [scaled_dot_product_attention(q, k, v, mask, scale=scaling, enable_gqa=True) for q, k, v, mask in blocks]
    return torch.cat([output.transpose(1, 2) for output in outputs], 1), None


def hidden_states(model: Any, tokens: Indices, depth: Indices, plan: Plan) -> Tensor:
    """The last hidden state of each query. The model must have been loaded with `attn_implementation=NAME`."""
    ids, positions = (torch.from_numpy(x)[None].to(plan.keys.device) for x in (tokens, depth))
    output = model.get_decoder()(input_ids=ids, position_ids=positions, use_cache=False, tree_plan=plan)
    return output.last_hidden_state[0]


AttentionInterface.register(NAME, tree_attention)
