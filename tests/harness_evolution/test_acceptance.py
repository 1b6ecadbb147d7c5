import random

import pytest

from harness_evolution.acceptance import mean_test, regressed, sequential_test
from harness_evolution.edits import AddSkill, ChangeInstructions, ChangeSkill, DeleteSkill, InvalidEdit, applied
from harness_evolution.scopes import learn_scope
from rinr_core.harness import Harness, Skill

WIN, TIE, LOSS = (0.0, 1.0), (1.0, 1.0), (1.0, 0.0)
SKILL = Skill(name="a", description="x")


@pytest.mark.parametrize(
    ("pairs", "verdict", "most_pairs"),
    [
        ([WIN] * 90, "accepted", 8),
        ([LOSS] * 90, "no gain", 4),
        ([TIE] * 90, "no gain", 30),
        ([WIN] * 4, "too little dev data", 4),
        ([], "too little dev data", 0),
    ],
)
def test_verdicts_come_early(pairs, verdict, most_pairs):
    evidence = sequential_test(pairs, list, 0.05)
    assert evidence.verdict == verdict and evidence.pairs <= most_pairs


def test_as_much_dev_data_as_was_asked_for_decides():
    pattern = [WIN, TIE, WIN, LOSS, WIN]
    needed = sequential_test(pattern * 2, list, 0.05).pairs_needed
    assert sequential_test((pattern * 99)[:needed], list, 0.05).verdict == "accepted"


def test_useless_edits_rarely_pass_where_the_mean_rule_lets_many():
    draws = random.Random(0)
    edits = [[(draws.randint(0, 1), draws.randint(0, 1)) for _ in range(90)] for _ in range(500)]
    assert sum(sequential_test(pairs, list, 0.05).verdict == "accepted" for pairs in edits) <= 25
    assert sum(mean_test(pairs, list).verdict == "accepted" for pairs in edits) > 200


def test_only_a_significant_loss_is_a_regression():
    assert regressed([LOSS] * 8 + [TIE] * 8, list, 0.05)
    assert not regressed([LOSS, TIE, WIN, LOSS] * 4, list, 0.05)


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (AddSkill(skill=SKILL), "already a skill"),
        (ChangeSkill(skill=SKILL), "changes nothing"),
        (DeleteSkill(name="b"), "no skill"),
        (ChangeSkill(skill=Skill(name="a", description="x", guidance="x" * 7000)), "at most"),
        (ChangeInstructions(instructions="x" * 3000), "longer than"),
    ],
)
def test_edits_keep_their_bounds(edit, problem):
    with pytest.raises(InvalidEdit, match=problem):
        applied(edit, Harness(skills=[SKILL]))


def test_a_scope_carries_over_to_new_values():
    wanted = [f"{wording} E{i}" for wording in ("the site of", "which motif binds") for i in range(4)]
    unwanted = [
        f"{wording} P{i}" for wording in ("the site of the enzyme that cloned", "the size of") for i in range(4)
    ]
    scope = learn_scope(wanted, unwanted)
    requests = ["the site of E9", "Which motif binds X?", "the site of the enzyme that cloned P9", "the size of P9"]
    assert [scope.covers(request) for request in requests] == [True, True, False, False]
