"""What the search does when steps stay flat: three kinds of detour, and then the hand-over."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import get_args

from harness_evolution.edits import EditKind
from harness_evolution.records import Candidate, Direction, Step
from rinr_core.harness import Harness

FLAT_STEPS = 3  # before the first detour
DETOURS: tuple[Direction, ...] = get_args(Direction)


def flat_steps(stage: Sequence[Step]) -> list[Step]:
    """Those since the last accepted edit."""
    return list(takewhile(lambda step: not step.winner, reversed(stage)))[::-1]


def direction(flat: Sequence[Step]) -> Direction | None:
    return DETOURS[(len(flat) - FLAT_STEPS) % len(DETOURS)] if len(flat) >= FLAT_STEPS else None


def possible_kinds(harness: Harness, has_tools: bool) -> list[EditKind]:
    needs = {"change skill": bool(harness.skills), "delete skill": bool(harness.skills), "change context": has_tools}
    return [kind for kind in get_args(EditKind) if needs.get(kind, True)]


def other_kinds(kinds: Sequence[EditKind], flat: Sequence[Step]) -> list[EditKind]:
    """Those that the flat steps tried least."""
    tried = Counter(candidate.proposal.edit.kind for step in flat for candidate in step.candidates)
    least = min(tried[kind] for kind in kinds)
    return [kind for kind in kinds if tried[kind] == least]


def earlier_branch(incumbent: str, history: Sequence[Candidate]) -> str:
    """The incumbent's child that came nearest to passing and was not yet built on, or else the incumbent's parent."""
    built_on = {candidate.parent for candidate in history}
    near_misses = {
        candidate.harness: gain
        for candidate in history
        if candidate.harness and candidate.harness not in built_on and candidate.parent == incumbent
        if candidate.evidence.verdict in ("no gain", "too little dev data")
        and (gain := candidate.evidence.gain or 0) > 0
    }
    if near_misses:
        return max(near_misses, key=near_misses.__getitem__)
    return next((c.parent for c in reversed(history) if c.accepted and c.harness == incumbent), incumbent)
