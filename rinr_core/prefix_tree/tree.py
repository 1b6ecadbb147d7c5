"""Token sequences as a trie, laid out depth first."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

ROOT = -1  # the parent of a sequence's first token


class PrefixTree:
    """Node `k` is an ancestor of node `q`, or `q` itself, exactly if `k <= q < subtree_end[k]`."""

    def __init__(self, sequences: Sequence[list[int]]) -> None:
        self.paths: list[Indices] = [np.empty(0, np.int64)] * len(sequences)  # the node of each token of a sequence
        tokens, depths, ends = [], [], np.empty(sum(map(len, sequences)), np.int64)
        previous = path = np.empty(0, np.int64)
        size = 0
        # In sorted order, a sequence shares the most with the one before it, and a subtree is never re-entered.
        for row in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = np.array(sequences[row], np.int64)
            shared = shared_length(previous, sequence)
            added = len(sequence) - shared
            tokens.append(sequence[shared:])
            depths.append(np.arange(shared, len(sequence)))
            self.paths[row] = path = np.concatenate([path[:shared], np.arange(size, size + added)])
            size += added
            ends[path] = size
            previous = sequence
        self.tokens: Indices = np.concatenate(tokens)
        self.depth: Indices = np.concatenate(depths)
        self.subtree_end: Indices = ends[:size]

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def parent(self) -> Indices:
        parent = np.full(len(self), ROOT)
        for path in self.paths:
            parent[path[1:]] = path[:-1]
        return parent


class Segment(NamedTuple):
    """A run of nodes, each the child of the one before it, from which nothing branches before the last."""

    rows: range  # of the nodes that were cut into segments
    parent: int  # the node that it follows
    last: int
    level: int  # how many segments lie above it


def segments(tree: PrefixTree, nodes: Indices, stops: Sequence[int] = ()) -> list[Segment]:
    """Cut ascending nodes into segments, and also after each node in `stops`."""
    parents = tree.parent[nodes]
    jumps = parents[1:] != nodes[:-1]
    cuts = jumps | np.isin(nodes[:-1], [*parents[1:][jumps], *stops])
    by_last: dict[int, Segment] = {}
    for start, end in pairwise([0, *(np.flatnonzero(cuts) + 1).tolist(), len(nodes)]):
        parent, last = int(parents[start]), int(nodes[end - 1])
        by_last[last] = Segment(range(start, end), parent, last, by_last[parent].level + 1 if parent in by_last else 0)
    return list(by_last.values())


def shared_length(a: Indices, b: Indices) -> int:
    length = min(len(a), len(b))
    differing = np.flatnonzero(a[:length] != b[:length])
    return int(differing[0]) if len(differing) else length
