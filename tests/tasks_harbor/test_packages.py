import json
import subprocess
import sys

import pytest

from rinr_core.errors import BadInput
from rinr_core.records import Call, Message, Trajectory
from rubrics.construction import build_rubric
from rubrics.grading import grade
from tasks_harbor.packages import read_package, write_package
from tests.support import make_task

AWKWARD = "it's $(touch ran) \\n é"
CALL = Call(tool="look", arguments={"at": AWKWARD})
TASK = make_task(
    "Look.\n---\nAgain.", AWKWARD, id="t", rubric=build_rubric(AWKWARD, (), [CALL]), method=[CALL], links=("chat 1",)
)


@pytest.fixture
def package(tmp_path):
    write_package(TASK, tmp_path / "t")
    (tmp_path / "app").mkdir()
    return tmp_path / "t"


def run_script(package, name):
    """Run a package's script with Harbor's mount points moved into the test's folder, and no rinr to import."""
    root, script = package.parent, (package / name).read_text()
    for inside, outside in ((" /app", root / "app"), (" /logs", root / "logs"), (" /tests", package / "tests")):
        script = script.replace(inside, f" {outside}")
    subprocess.run(["sh", "-c", script.replace("python3", f"{sys.executable} -S")], check=True, cwd=root)


def reward(package):
    run_script(package, "tests/test.sh")
    return json.loads((package.parent / "logs/verifier/reward.json").read_text())["reward"]


def test_a_package_reads_back(package):
    assert read_package(package) == TASK


def test_the_verifier_gives_the_reward_that_training_gives(package):
    assert reward(package) == 0
    run_script(package, "solution/solve.sh")
    assert reward(package) == 1
    (package.parent / "app/reply.txt").write_text("Answer: no\n")
    wrong = Trajectory(messages=[Message(role="assistant", text="Answer: no")], calls=[CALL])
    assert 0 < reward(package) == grade(TASK.rubric, wrong).reward < 1
    assert not (package.parent / "ran").exists()


def test_nothing_that_the_agent_sees_holds_the_answer(package):
    assert not any("touch" in path.read_text() for path in [package / "instruction.md", *package.glob("environment/*")])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"check": "answer"', '"check": "x"', "not one of"),
        ("expected", "expect", "settings of 'answer'"),
        ("true", "false", "outcome"),
    ],
)
def test_a_badly_edited_rubric_is_refused(package, old, new, message):
    path = package / "tests/rubric.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(BadInput, match=message):
        read_package(package)
