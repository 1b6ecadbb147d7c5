"""The harness versions of a run, in the order of an outline."""

from collections import defaultdict

from harness_evolution.records import Candidate
from rinr.summary import Summary


def version_tree(summary: Summary) -> list[tuple[int, Candidate, str]]:
    """Each edit with its depth and its diff, under the edit that made its parent."""
    edits = [pair for cycle in summary.cycles for pair in zip(cycle.edits, cycle.diffs, strict=True)]
    # One harness may be proposed more than once. Its children go under the edit that was accepted, if one was.
    makers = {edit.harness: edit for edit, _ in sorted(edits, key=lambda pair: pair[0].accepted)}
    children = defaultdict(list)
    # This is a stack, so an accepted edit comes last among its rivals, and the line of descent reads down the page.
    for edit, changes in sorted(edits, key=lambda pair: (pair[0].accepted, pair[0].number), reverse=True):
        children[edit.parent].append((edit, changes))
    outline, ahead = [], [(0, *child) for child in children.pop(summary.start.harness, ())]
    while ahead or children:
        # A search that came back to an earlier harness has closed a loop, which may hang from nothing.
        ahead = ahead or [(0, *child) for child in children.pop(next(iter(children)))]
        outline.append(row := ahead.pop())
        depth, edit, _ = row
        if edit.harness and makers[edit.harness] is edit:
            ahead += [(depth + 1, *child) for child in children.pop(edit.harness, ())]
    return outline
