import pytest

from rinr_core.records import Message, Trajectory, Trial
from rl.watch import WINDOW, alarm, describe
from rubrics.construction import build_rubric
from rubrics.grading import grade
from tests.support import make_task

SIZE = 8


def updates(references, reply, count=WINDOW):
    trials = []
    for reference in references:
        task = make_task("q", reference, rubric=build_rubric(reference, ["x", "y", "z"]))
        for row in range(SIZE):
            trajectory = Trajectory(messages=[Message(role="assistant", text=reply(reference, row))])
            trials.append(Trial(task, trajectory, grade(task.rubric, trajectory)))
    return [describe(1, number, trials, SIZE) for number in range(count)]


@pytest.mark.parametrize(
    ("references", "reply", "kind", "why"),
    [
        (
            "xxyz",
            lambda right, row: "x" if row else right,
            "collapse",
            "94% of answers are 'x', which is right for 50%",
        ),
        ("xxyz", lambda right, row: "Hmm.", "no signal", "the policy gives no answer"),
        ("xxyz", lambda right, row: {"x": "y", "y": "z", "z": "z"}[right], "no signal", "fails the same way"),
        ("xxyz", lambda right, row: right.replace("z", "y"), "no signal", "In 5 of the last 20 groups"),
        ("x" * 15 + "y", lambda right, row: "x", "collapse", "100% of answers"),
        ("xxyz", lambda right, row: right, "solved", "nothing to learn from"),
    ],
)
def test_each_stall_is_named_with_its_cause(references, reply, kind, why):
    raised = alarm(updates(references, reply))
    assert raised.kind == kind and why in raised.why


def test_healthy_training_raises_nothing():
    assert alarm(updates("xxyz", lambda right, row: "xyz"[row % 3])) is None
    assert alarm(updates("x" * 9 + "y", lambda right, row: "x" if row else "y")) is None  # the labels are as lopsided


def test_a_short_stage_is_judged_at_its_end():
    short = updates("xy", lambda *_: "Hmm.", count=2)
    assert alarm(short) is None and alarm(short, at_end=True).kind == "no signal"
