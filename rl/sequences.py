"""Episodes as the trainer's rows. A compacted one is several token sequences, which are always scored together."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rinr_core.prefix_tree.logprobs import plain_logprobs
from rinr_core.prefix_tree.tree import shared_length
from rinr_core.records import Tokens

IDLE = Tokens([0, 0], [False, True], [0.0, 0.0])  # what a process computes, and throws away, when it has no rows


def computed_ids(episode: Tokens, shared: bool) -> list[int]:
    """What the episode takes of a micro-batch. Where prefixes are `shared`, its opening counts once."""
    if not (episode.restarts and shared):
        return episode.ids
    arrays = [np.array(ids, np.int64) for ids in [[], *(sequence.ids for sequence in episode.sequences)]]
    return np.concatenate([later[shared_length(before, later) :] for before, later in pairwise(arrays)]).tolist()


def one_by_one(
    forward: Any, device: torch.device, sequences: Sequence[Tokens], temperature: float, calls: int
) -> tuple[Tensor, Tensor]:
    """The plain path: a forward pass for each distinct sequence, and idle ones up to `calls`."""

    def score(sequence: Tokens) -> Tensor:
        return torch.stack(plain_logprobs(forward, device, [sequence.ids], [sequence.sampled], temperature))

    keys = [(*sequence.ids, *sequence.sampled) for sequence in sequences]
    scores = {key: score(sequence) for key, sequence in dict(zip(keys, sequences, strict=True)).items()}
    idle = [score(IDLE)[:, :0] for _ in range(calls - len(scores))]
    logprobs, entropies = torch.cat([*(scores[key] for key in keys), *idle], 1)
    return logprobs, entropies.detach()
