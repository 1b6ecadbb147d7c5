"""Whether a candidate replaces the incumbent: a sequential paired test on dev, then a regression check."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import fmean

from harness_evolution.records import Evidence, Verdict
from harness_evolution.rig import Draw, Pair, Rig, Run
from harness_evolution.settings import EvolveSettings
from rinr_core.files import seed_from
from rinr_core.harness import Harness
from rinr_core.paired import Bet, fewest_wins, pairs_needed, sign_flip_p_value, winning_chance
from tasks_harbor.splits import Group, tasks_in

Pairs = Callable[[Sequence[Draw]], list[Pair]]

# A test is given up when it is this unlikely to be won, or when a bet on screen and dev together has lost this much.
# That can cost a good edit, and never admits a bad one.
FUTILE, LOST = 0.07, 0.5
MIXED_DRAWS = 48  # each candidate meets the first in another order, or the incumbent's luck on a few would stop all
REGRESSION_GROUPS = 48


def confirm(
    rig: Rig,
    incumbent: Harness,
    candidate: Harness,
    dev: Sequence[Group],
    screen: Sequence[float],
    settings: EvolveSettings,
) -> Evidence:
    """`screen` holds the candidate's gains on train. They say how long to persist, and never count as evidence."""
    in_scope, pairs = rig.in_scope(incumbent, candidate, rig.shuffled(dev)), partial(rig.pairs, incumbent, candidate)
    if settings.acceptance == "mean":
        return mean_test(list(in_scope), pairs)
    groups = list(islice(in_scope, settings.pairs))
    if (evidence := sequential_test(groups, pairs, settings, screen, seed_from(candidate.id))).verdict != "accepted":
        return evidence
    solved = _solved(rig, incumbent, groups[:REGRESSION_GROUPS])
    lost = [Draw(pair.group) for pair in pairs(list(map(Draw, solved))) if pair.gain < 0]
    if len(lost) < fewest_wins(settings.alpha):
        return evidence
    # The incumbent runs afresh too: these were picked for its successes, some of which were luck.
    fresh = replace(rig, temperature=rig.temperature or 1.0, seed=rig.seed + 1).pairs(incumbent, candidate, lost)
    verdict = "regression" if regressed(fresh, settings.alpha) else "accepted"
    return evidence.model_copy(update={"verdict": verdict, "regression_pairs": len(lost)})


def sequential_test(
    groups: Sequence[Group], pairs: Pairs, settings: EvolveSettings, screen: Sequence[float] = (), seed: int = 0
) -> Evidence:
    # A greedy run repeats itself, so only a sampled policy can go round dev again.
    most = settings.pairs if settings.temperature and groups else len(groups)
    draws = [Draw(groups[at % len(groups)], at // len(groups)) for at in range(most)]
    draws[:MIXED_DRAWS] = random.Random(seed).sample(draws[:MIXED_DRAWS], min(MIXED_DRAWS, most))
    alpha, bet, seen, drawn = settings.alpha, Bet(), list[Pair](), 0

    def chance(pairs_left: int) -> float:
        return winning_chance([*screen, *(pair.gain for pair in seen)], pairs_left, alpha * bet.wealth)

    while drawn < most:
        batch = draws[drawn : drawn + max(settings.batch, drawn // 8)]  # a larger one costs less time for each pair
        drawn += len(batch)
        for pair in pairs(batch):
            seen.append(pair)
            bet.observe(pair.gain)
            if bet.wins(alpha) and _is_spread(seen, alpha):
                return _evidence("accepted", groups, seen, bet.wealth)
        if bet.wealth * Bet(screen).wealth < LOST:
            return _evidence("no gain", groups, seen, bet.wealth)
        if chance(max(most - drawn, MIXED_DRAWS)) < FUTILE:  # a small dev set is run through, to say what would do
            break
    needed = pairs_needed([pair.gain for pair in seen] or [1.0], alpha)
    if needed and (drawn == most or chance(settings.pairs - drawn) >= FUTILE):
        return _evidence("too little dev data", groups, seen, bet.wealth, max(needed, len(groups) + 1))
    return _evidence("no gain", groups, seen, bet.wealth)


def mean_test(groups: Sequence[Group], pairs: Pairs) -> Evidence:
    """The published rule: any gain in the mean."""
    seen = pairs(list(map(Draw, groups)))
    return _evidence("accepted" if sum(pair.gain for pair in seen) > 1e-9 else "no gain", groups, seen)


def regressed(fresh: Sequence[Pair], alpha: float) -> bool:
    loss = Bet()
    for pair in fresh:
        loss.observe(-pair.gain)
        if loss.wins(alpha):
            return True
    return False


def _is_spread(seen: Sequence[Pair], alpha: float) -> bool:
    """Repeats can prove a gain on two or three groups, which says nothing of other tasks. It must hold by group too."""
    gains = defaultdict(list)
    for pair in seen:
        gains[pair.group[0].id].append(pair.gain)
    means = list(map(fmean, gains.values()))
    return len(means) == len(seen) or (sum(means) > 0 and sign_flip_p_value(means) / 2 <= alpha)


def _solved(rig: Rig, harness: Harness, groups: Sequence[Group]) -> list[Group]:
    trials = rig.run([Run(harness, task) for task in tasks_in(groups)])
    passed = {trial.task.id for trial in trials if trial.grade and trial.grade.passed}
    return [kept for group in groups if (kept := tuple(task for task in group if task.id in passed))]


def _evidence(
    verdict: Verdict,
    groups: Sequence[Group],
    seen: Sequence[Pair],
    e_value: float | None = None,
    needed: int | None = None,
) -> Evidence:
    return Evidence(
        verdict=verdict,
        in_scope=len(groups),
        pairs=len(seen),
        parent=fmean(pair.parent for pair in seen) if seen else None,
        candidate=fmean(pair.candidate for pair in seen) if seen else None,
        e_value=e_value,
        pairs_needed=needed,
    )
