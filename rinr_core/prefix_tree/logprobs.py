"""Differentiable log-probabilities of a batch, with each shared token computed once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rinr_core.prefix_tree.attention import tree_hidden
from rinr_core.prefix_tree.tree import PrefixTree

LOGITS_PER_CHUNK = {"cpu": 2**22, "cuda": 2**28}


def tree_logprobs(
    model: Any, sequences: Sequence[list[int]], scored: Sequence[Sequence[bool]], temperature: float = 1.0
) -> tuple[Tensor, Tensor]:
    """The log-probability of each scored token, row after row, and the entropy there (which has no gradient)."""
    tree = PrefixTree(sequences)
    positions = [np.flatnonzero(mask) for mask in scored]
    targets = np.concatenate([path[at] for path, at in zip(tree.paths, positions, strict=True)])
    parents = np.concatenate([path[at - 1] for path, at in zip(tree.paths, positions, strict=True)])
    distinct, first, copies = np.unique(targets, return_index=True, return_inverse=True)

    head = model.get_output_embeddings()
    hidden = tree_hidden(model, tree)
    rows, ids, spread = (torch.from_numpy(x).to(hidden.device) for x in (parents[first], tree.tokens[distinct], copies))
    logprobs, entropies = _FrozenHead.apply(hidden.index_select(0, rows), head, ids, temperature)
    return logprobs[spread], entropies[spread]


class _FrozenHead(torch.autograd.Function):
    """Scores tokens chunk by chunk, and never keeps or recomputes the logits.

    With a frozen head, the gradient of a log-probability is one vector, (one-hot - softmax) @ weight, which the
    forward pass can work out while it has the softmax in hand.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: Any, ids: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
        assert not head.weight.requires_grad
        size = max(1, LOGITS_PER_CHUNK[hidden.device.type] // len(head.weight))
        logprobs, entropies, slopes = [], [], []
        for states, targets in zip(hidden.split(size), ids[:, None].split(size), strict=True):
            everything = head(states).float().div_(temperature).log_softmax(-1)
            chances, own = everything.exp(), everything.gather(1, targets)
            logprobs.append(own[:, 0])
            entropies.append(-everything.mul_(chances).sum(-1))
            slopes.append(chances.scatter_(1, targets, own.expm1()).to(hidden.dtype) @ head.weight)
        ctx.save_for_backward(torch.cat(slopes))
        ctx.temperature = temperature
        ctx.mark_non_differentiable(entropy := torch.cat(entropies))
        return torch.cat(logprobs), entropy

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        (slopes,) = ctx.saved_tensors
        return (slopes * (gradients[0][:, None] / -ctx.temperature)).to(slopes.dtype), None, None, None
