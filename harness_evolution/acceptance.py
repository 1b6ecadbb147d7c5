"""Whether a candidate replaces its parent: a sequential paired test on dev, then a regression check."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Literal

from rinr_core.paired import Bet, pairs_needed
from rinr_core.schema import Record
from tasks_harbor.splits import Group

# Runs groups under parent and candidate; gives both mean rewards for each group that was graded on both sides.
Pairs = Callable[[Sequence[Group]], list[tuple[float, float]]]
Verdict = Literal["accepted", "no gain", "regression", "too little dev data", "invalid"]

BATCH = 12
# An edit is dropped early once a gain of this size looks unlikely. That can cost a good edit but never admits a bad
# one, so the bar is low.
WORTHWHILE_GAIN, FUTILITY_ALPHA = 0.1, 0.25


class Evidence(Record):
    verdict: Verdict
    in_scope: int = 0
    pairs: int = 0
    parent: float | None = None
    candidate: float | None = None
    e_value: float | None = None
    pairs_needed: int | None = None
    regression_pairs: int = 0
    problem: str | None = None


def sequential_test(groups: Sequence[Group], pairs: Pairs, alpha: float) -> Evidence:
    gain, futility = Bet(), Bet()
    seen: list[tuple[float, float]] = []
    for parent, candidate in _in_batches(groups, pairs):
        seen.append((parent, candidate))
        gain.observe(candidate - parent)
        futility.observe((WORTHWHILE_GAIN - (candidate - parent)) / (1 + WORTHWHILE_GAIN))
        if gain.wins(alpha):
            return _evidence("accepted", groups, seen, e_value=gain.wealth)
        if futility.wins(FUTILITY_ALPHA):
            return _evidence("no gain", groups, seen, e_value=gain.wealth)
    # Out of groups. Running them again would prove nothing: a greedy run repeats itself.
    needed = pairs_needed([candidate - parent for parent, candidate in seen] or [1.0], alpha)
    if needed is None:
        return _evidence("no gain", groups, seen, e_value=gain.wealth)
    return _evidence("too little dev data", groups, seen, e_value=gain.wealth, needed=max(needed, len(seen) + 1))


def mean_test(groups: Sequence[Group], pairs: Pairs) -> Evidence:
    """The published rule: any gain in the mean."""
    seen = pairs(groups)
    gained = sum(candidate - parent for parent, candidate in seen) > 1e-9
    return _evidence("accepted" if gained else "no gain", groups, seen)


def regressed(solved: Sequence[Group], fresh_pairs: Pairs, alpha: float) -> bool:
    """Whether the candidate loses significantly on groups solved before.

    The parent must run afresh too: these groups were picked for its successes, some of which were luck.
    """
    loss = Bet()
    for parent, candidate in fresh_pairs(solved):
        loss.observe(parent - candidate)
        if loss.wins(alpha):
            return True
    return False


def _in_batches(groups: Sequence[Group], pairs: Pairs) -> Iterator[tuple[float, float]]:
    """Batches grow as the test drags on, since a large one costs less for each pair."""
    start = 0
    while start < len(groups):
        end = start + max(BATCH, start // 2)
        yield from pairs(groups[start:end])
        start = end


def _evidence(
    verdict: Verdict,
    groups: Sequence[Group],
    seen: Sequence[tuple[float, float]],
    e_value: float | None = None,
    needed: int | None = None,
) -> Evidence:
    parent, candidate = map(fmean, zip(*seen, strict=True)) if seen else (None, None)
    return Evidence(
        verdict=verdict,
        in_scope=len(groups),
        pairs=len(seen),
        parent=parent,
        candidate=candidate,
        e_value=e_value,
        pairs_needed=needed,
    )
