"""Editing a message or asking again makes a chat a tree. Only the branch that the person stayed on is read."""

from collections.abc import Mapping

from tasks_harbor.logs.transcript import Record

OTHER_BRANCH = "a message on another branch"


def branch_to(leaf: str | None, nodes: Mapping[str, Record], parent_key: str) -> dict[str, Record]:
    """The nodes from the root down to `leaf`, by id."""
    branch: dict[str, Record] = {}
    while leaf is not None and leaf in nodes and leaf not in branch:  # a damaged tree may loop
        node = branch[leaf] = nodes[leaf]
        leaf = node.get(parent_key)
    return dict(reversed(branch.items()))
