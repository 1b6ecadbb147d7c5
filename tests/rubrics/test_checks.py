import ast
import sys
from pathlib import Path

import pytest

from rinr_core.records import Call, Message, Trajectory
from rubrics import checks
from rubrics.construction import build_rubric
from rubrics.grading import grade

KINDS = ["spam", "not spam", "C++"]


def graded(reply, reference, options=(), method=(), **trajectory):
    said = Trajectory(messages=(Message(role="assistant", text=reply),), **trajectory)
    return grade(build_rubric(reference, options, method), said)


@pytest.mark.parametrize(
    ("reply", "reference", "options", "passed"),
    [
        ("Answer: gaattc.", "GAATTC", (), True),
        ("**Final answer:** `GAATTC`", "GAATTC", (), True),
        ("GAATTC", "GAATTC", (), True),
        ("Answer: GAATTC or GGATCC", "GAATTC", (), False),
        ("Answer: GAATTC\nAnswer: GGATCC", "GAATTC", (), False),
        ("Answer: 7", "007", (), False),
        ("EcoRI cuts pRL12 3 times.", "3", (), True),
        ("2 + 1 = 3\nAnswer: 3.0", "3", (), True),
        ("Answer: 1 2 3", "3", (), False),
        ("Answer: -3", "3", (), False),
        ("Answer: 3.4", "3", (), False),
        ("Answer: $1,250", "1250", (), True),
        ("Answer: 48.25%", "48.2", (), True),
        ("Answer: 48.3", "48.2", (), False),
        ("It is spam.", "spam", KINDS, True),
        ("It is not spam.", "spam", KINDS, False),
        ("It is not spam.", "not spam", KINDS, True),
        ("It isn't C++", "C++", KINDS, False),
        ("spam, not spam, C++", "spam", KINDS, False),
        ("Answer: B) a cat", "B", "ABC", True),
        ("A cat, I think", "A", "ABC", False),
        ("no spam", "spam", ["spam", "ham"], False),
        ("non toxic", "non-toxic", ["toxic", "non-toxic"], True),
        ("very positive", "positive", ["positive", "very_positive"], False),
        ("1.7", "1", ["0", "1"], False),
        ("Answer: cafe\u0301", "caf\xe9", (), True),
        ("", "spam", KINDS, False),
    ],
)
def test_outcomes(reply, reference, options, passed):
    assert graded(reply, reference, options).passed is passed


def test_the_reward_is_the_weighted_mean_and_only_the_outcome_passes():
    right, wrong = (Call(tool="site", arguments={"enzyme": name}) for name in ("EcoRI", "BamHI"))
    assert graded("Answer: X", "X", method=[right], calls=[right]).reward == 1
    lucky = graded("X", "X", method=[right], calls=[wrong])
    assert (lucky.passed, lucky.reward) == (True, pytest.approx(1 / 1.7))
    close = graded("Answer: Y", "X", method=[right], calls=[right])
    assert (close.passed, close.reward) == (False, pytest.approx(0.7 / 1.7))


def test_an_unfinished_reply_earns_nothing():
    assert graded("Answer: X", "X", stop="tokens").reward == 0


def test_checks_need_only_the_standard_library():
    nodes = list(ast.walk(ast.parse(Path(checks.__file__).read_text())))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {module.split(".")[0] for module in modules} <= sys.stdlib_module_names
