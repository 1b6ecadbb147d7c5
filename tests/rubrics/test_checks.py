import ast
import re
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rinr_core.records import Call, Criterion, Message, Trajectory
from rubrics import verifier
from rubrics.construction import build_rubric
from rubrics.grading import grade
from rubrics.validation import rubric_problem
from rubrics.verifier import files
from rubrics.verifier.answers import places_of
from rubrics.verifier.attempt import Attempt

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
        ("So: [ANSWER]B[/ANSWER] it is", "B", "ABC", True),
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
    nodes = [
        node for path in Path(verifier.__file__).parent.glob("*.py") for node in ast.walk(ast.parse(path.read_text()))
    ]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    assert {module.split(".")[0] for module in modules} <= sys.stdlib_module_names


@pytest.mark.parametrize(
    ("value", "text", "found"),
    [("10.0", "Halve 10.", True), ("2.5", "2.50 ml", True), ("10", "100 or 10.5", False), ("12", "pRL12", False)],
)
def test_a_value_is_found_however_it_is_spelt_and_only_whole(value, text, found):
    assert bool(places_of(value, text)) is found


TABLE = "gene,fold\nTP53,1.50\n007,1200\n"


@pytest.mark.parametrize(
    ("content", "settings", "met"),
    [
        ("\ufeffFold;id;Gene\r\n1200;x;007\r\n\r\n1,5;y;TP53\r\n", {}, True),
        ('gene,fold\nTP53,1.5\n007,"1,200"', {}, True),
        ("gene\tfold\nTP53\t1.54\n007\t1.2e3", {"tolerance": 0.05}, True),
        ("gene,fold\nTP53,1.54\n007,1200", {}, False),
        ("gene,fold\nTP53,1.5\n7,1200", {}, False),
        ("gene,fold\n007,1200\nTP53,1.5", {"ordered": True}, False),
        ("gene,fold\nTP53,1.5\nTP53,1.5", {}, False),
        (TABLE + "EGFR,2", {}, False),
        ("gene\nTP53\n007", {}, False),
        ("", {}, False),
    ],
)
def test_tables(tmp_path, content, settings, met):
    (tmp_path / "t.csv").write_text(content, newline="")
    assert files.table(Attempt("", work=tmp_path), path="t.csv", expected=TABLE, **settings) is met


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 5), st.integers(0, 5)), max_size=8), st.randoms())
def test_a_table_is_met_in_any_order_and_never_with_a_changed_cell(rows, draws):
    def as_csv(rows):
        return "k,x,y\n" + "".join(f"{k},{x},{y}\n" for k, x, y in rows)

    with tempfile.TemporaryDirectory() as work:
        shuffled = [(k, x + draws.uniform(0, 0.1), y) for k, x, y in draws.sample(rows, len(rows))]
        for given_rows, met in ((shuffled, True), ([*shuffled[1:], ("a", 9, 9)], False)):
            Path(work, "t").write_text(as_csv(given_rows))
            assert files.table(Attempt("", work=Path(work)), path="t", expected=as_csv(rows), tolerance=0.1) is met


@pytest.mark.parametrize(
    ("reply", "met"),
    [
        ('Answer: ```json\n{"a": [1.0, true], "b": 0}\n```', True),
        ('{"a": [1, 1]}', False),
        ('{"a": [NaN, true]}', False),
        ("[" * 9999, False),
    ],
)
def test_json(reply, met):
    assert files.json_value(Attempt(reply), expected={"a": [1, True]}) is met


def test_a_link_to_the_expected_file_is_no_file(tmp_path):
    (tmp_path / "expected").write_text("42")
    (work := tmp_path / "app").mkdir()
    (work / "out").symlink_to(tmp_path / "expected")
    assert not files.file(Attempt("", work=work), path="out", expected="42")


def test_an_unmet_gate_makes_the_reward_zero():
    rubric = [*build_rubric("X"), Criterion(name="polite", check="format", settings={"pattern": "please"}, gate=True)]
    rude, polite = (
        grade(rubric, Trajectory(messages=[Message(role="assistant", text=f"{s}\nAnswer: X")])) for s in ("", "please")
    )
    assert (rude.reward, rude.passed, rude.scores["answer"], polite.reward) == (0, False, 1, 1)


@pytest.mark.parametrize(
    ("check", "settings", "problem"),
    [
        ("number", {"expected": "3"}, "expected: Input should be a valid number"),
        ("file", {"path": "../x"}, "not a path inside"),
        ("file", {"path": "x", "pattern": "("}, "missing \\)"),
        ("table", {"path": "x", "expected": ""}, "ValueError"),
        ("python", {"source": "def check(): pass"}, "must define check"),
        ("python", {"source": "def"}, "SyntaxError"),
        ("judge", {"question": "Q", "anchors": [{"text": "a", "verdict": "good"}]}, "anchor's verdict"),
        ("judge", {"question": "Q", "files": "a.png"}, "files"),
    ],
)
def test_wrong_settings_are_named(check, settings, problem):
    assert re.search(problem, rubric_problem([Criterion(name="c", check=check, settings=settings, outcome=True)]))
