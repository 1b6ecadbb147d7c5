import random

import pytest

from harness_evolution.acceptance import mean_test, regressed, sequential_test
from harness_evolution.rig import Pair
from harness_evolution.scopes import learn_scope
from harness_evolution.settings import EvolveSettings
from rinr_core.paired import mean_interval
from tests.support import make_task

WIN, TIE, LOSS = (0.0, 1.0), (1.0, 1.0), (1.0, 0.0)
GROUPS = [(make_task(f"task {n}"),) for n in range(400)]


def decided(outcomes, test=sequential_test, **settings):
    """Each group gives its outcome every time that it is drawn."""
    by_group = {group[0].id: outcome for group, outcome in zip(GROUPS, outcomes, strict=False)}

    def pairs(draws):
        return [Pair(draw.group, *by_group[draw.group[0].id]) for draw in draws]

    groups = GROUPS[: len(outcomes)]
    return mean_test(groups, pairs) if test is mean_test else test(groups, pairs, EvolveSettings(**settings))


@pytest.mark.parametrize(
    ("pairs", "verdict", "most_pairs"),
    [
        ([WIN] * 90, "accepted", 8),
        ([LOSS] * 90, "no gain", 4),
        ([TIE] * 90, "no gain", 32),
        ([WIN] * 4, "too little dev data", 4),
        ([], "too little dev data", 0),
    ],
)
def test_verdicts_come_early(pairs, verdict, most_pairs):
    evidence = decided(pairs)
    assert evidence.verdict == verdict and evidence.pairs <= most_pairs


def test_as_much_dev_data_as_was_asked_for_decides():
    pattern = [WIN, TIE, WIN, TIE, TIE]
    needed = decided(pattern * 2).pairs_needed
    assert needed > 10 and decided((pattern * 99)[:needed]).verdict == "accepted"


def test_useless_edits_rarely_pass_where_the_mean_rule_lets_many():
    draws = random.Random(0)
    edits = [[(draws.randint(0, 1), draws.randint(0, 1)) for _ in range(90)] for _ in range(400)]
    assert sum(decided(pairs).verdict == "accepted" for pairs in edits) <= 20
    assert sum(decided(pairs, mean_test).verdict == "accepted" for pairs in edits) > 160


def test_a_sampled_policy_goes_round_dev_again_but_a_few_groups_prove_nothing():
    draws = random.Random(1)

    def noisy(batch):
        return [Pair(draw.group, draws.random() < 0.2, draws.random() < 0.7) for draw in batch]

    evidence = sequential_test(GROUPS[:8], noisy, EvolveSettings(temperature=1))
    assert evidence.verdict == "accepted" and evidence.pairs > 8
    stubborn = decided([WIN] * 3 + [TIE] * 5, temperature=1)
    assert stubborn.verdict == "too little dev data" and stubborn.e_value > 1000


def test_only_a_significant_loss_is_a_regression():
    assert regressed([Pair((), *pair) for pair in [LOSS] * 8 + [TIE] * 8], 0.05)
    assert not regressed([Pair((), *pair) for pair in [LOSS, TIE, WIN, LOSS] * 4], 0.05)


@pytest.mark.parametrize(("wins", "losses", "count"), [(0.05, 0, 30), (0.3, 0.2, 20), (0.6, 0.05, 90)])
def test_a_skills_interval_covers_its_worth(wins, losses, count):
    draws = random.Random(0)
    samples = (draws.choices((1, -1, 0), (wins, losses, 1 - wins - losses), k=count) for _ in range(400))
    assert sum(low <= wins - losses <= high for _, low, high in map(mean_interval, samples)) >= 0.93 * 400


def test_a_scope_carries_over_to_new_values():
    wanted = [f"{wording} E{i}" for wording in ("the site of", "which motif binds") for i in range(4)]
    unwanted = [
        f"{wording} P{i}" for wording in ("the site of the enzyme that cloned", "the size of") for i in range(4)
    ]
    scope = learn_scope(wanted, unwanted)
    requests = ["the site of E9", "Which motif binds X?", "the site of the enzyme that cloned P9", "the size of P9"]
    assert [scope.covers(request) for request in requests] == [True, True, False, False]
