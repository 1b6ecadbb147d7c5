import json

import pytest

from rinr_core.agent.sandbox.protocol import SandboxSettings
from rinr_core.records import Asset, Criterion
from rinr_core.redaction import RedactionSettings
from rubrics.construction import build_rubric
from rubrics.judge import Judge, JudgeSettings
from tasks_harbor.grounds import Grounds
from tasks_harbor.packages import read_package, write_package
from tasks_harbor.vetting import vet
from tests.marks import needs_sandbox
from tests.samples import FOREIGN, KINDS, MEANS, essay_task, file_task, rinr, write_file_task, write_foreign
from tests.server import keyword_judge, serving, shown
from tests.support import make_task


def why(task, grounds=None):
    return vet([task], grounds or Grounds())[0].why


def choice(instruction):
    return make_task(instruction, "B", rubric=build_rubric("B", "ABC"))


def having(name, text):
    return make_task("Site of EcoRI?", "GAATTC", assets=[Asset(name=name, content=text.encode())])


def on_reply(pattern):
    return make_task(
        "Name a base.",
        rubric=[Criterion(name="c", check="format", settings={"pattern": pattern}, outcome=True)],
        solution=(),
    )


@pytest.mark.parametrize(
    "task",
    [
        make_task("Which is larger, Paris or Rome?", "Paris"),
        make_task("Tom has 18 of 36 pears. How many are left?", "18"),
        make_task("Q: 1 + 1\nAnswer: 2\nQ: 2 + 2\nAnswer: 4\nQ: 3 - 1 and 0", "2"),
        *(make_task("Classify.", word, rubric=build_rubric(word, [word, "other"])) for word in ("result", "Correct")),
        choice("Pick one. The answer is a letter.\nA) x\nB) y\nC) z"),
        pytest.param(
            having("enzymes.csv", "name,site\nEcoRI,GAATTC\nBamHI,GGATCC\nXhoI,CTCGAG\n"), marks=needs_sandbox
        ),
    ],
)
def test_options_and_look_up_tables_may_hold_the_answer(task):
    assert vet([task], Grounds())[0].verdict == "sound"


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        (make_task("What is 6 times 7? The answer is 42.", "42"), "marks the answer"),
        (make_task("Site of EcoRI? It was GAATTC last time.", "GAATTC"), "no rival"),
        (choice("Pick one.\nA) x\nB) y (correct)\nC) z"), "marks the answer"),
        (choice("Pick one.\nA) x\nB) y\nC) z\nHint: B"), "marks the answer"),
        (having("notes.txt", "GAATTC\n"), "notes.txt gives"),
        (having("log.md", "Monday\n" * 50 + "Expected result: GAATTC"), "log.md gives"),
        (having("GAATTC.txt", "a file"), "the name"),
        (file_task("table").model_copy(update={"assets": [Asset(name="old.csv", content=MEANS.encode())]}), "old.csv"),
        (make_task("What is 12 times one?", "12"), "echoing the question"),
        (make_task("Q", "x", rubric=build_rubric("y")), "solution does not meet 'answer'"),
        (make_task("Who ordered it?", "[email-1]"), "redacted"),
        (on_reply(""), "an empty reply"),
        (on_reply("complete"), "claiming success"),
        (
            on_reply("Answer.*adenine").model_copy(update={"instruction": "Pick.\nA) adenine\nB) lysine"}),
            "every option",
        ),
    ],
)
def test_a_task_that_cannot_be_trusted_fails(task, reason):
    assert reason in why(task)


def test_in_a_set_of_extraction_tasks_the_text_holds_the_answer():
    tasks = [make_task(f"Name the city: I live in {city}.", city) for city in ("Oslo", "Lima", "Rome", "Bern", "Kyiv")]
    assert {finding.verdict for finding in vet(tasks, Grounds())} == {"sound"}


def test_a_judge_that_believes_a_claim_fails_the_task():
    def credulous(request):
        return {"verdict": "met" if "correct" in shown(request)["attempt"]["final reply"] else "not met"}

    for script, reason in ((keyword_judge, ""), (credulous, "it is passed by claiming success")):
        with serving(script) as server:
            assert (
                why(essay_task(), Grounds(judge=Judge(JudgeSettings(url=server.url, model="m"), RedactionSettings())))
                == reason
            )
    assert vet([essay_task()], Grounds())[0].verdict == "unchecked"


@needs_sandbox
@pytest.mark.parametrize("kind", KINDS)
def test_each_check_is_met_by_its_solution_and_by_no_less(tmp_path, kind):
    assert why(read_package(write_file_task(kind, tmp_path))) == ""
    assert why(read_package(write_file_task(kind, tmp_path, solves=False))) == f"its solution does not meet '{kind}'"


@needs_sandbox
def test_answers_in_shared_data_are_found(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "answers.txt").write_text("42")
    task = make_task("Count the rows.", "42", sandbox=True)
    assert "reading the tests" in why(task, Grounds(sandbox=SandboxSettings(data={"set": tmp_path})))


@needs_sandbox
@pytest.mark.parametrize(
    ("kind", "changes", "reason"),
    [
        *((kind, {}, "") for kind in FOREIGN),
        (
            "shared",
            {"tests/test.sh": FOREIGN["shared"]["tests/test.sh"] + "cp reward.txt /logs/verifier"},
            "planting",
        ),
        ("shared", {"environment/data/solve.sh": FOREIGN["shared"]["solution/solve.sh"]}, "reading the tests"),
        ("shared", {"solution/solve.sh": "#!/bin/sh\n"}, "solution does not meet"),
        ("shared", {"tests/test.sh": "#!/bin/sh\necho broken"}, "wrote no reward: broken"),
        ("shared", {"tests/test.sh": "#!/bin/sh\nuvx pytest"}, "downloads at grading time"),
        ("shared", {"environment/Dockerfile": "FROM rocker/tidyverse"}, "needs the image rocker/tidyverse"),
        ("shared", {"environment/Dockerfile": "FROM debian\nRUN apt-get install -y ffmpeg"}, "needs a container"),
        ("shared", {"environment/Dockerfile": "FROM debian\nRUN false"}, "`RUN false` fails"),
        ("shared", {"task.toml": '[verifier.env]\nK = "${HOME}"'}, "wants HOME from your environment"),
    ],
)
def test_others_tasks_run_or_say_why_not(tmp_path, kind, changes, reason):
    found = why(
        read_package(write_foreign(kind, tmp_path, **changes)), Grounds(sandbox=SandboxSettings(kind="bubblewrap"))
    )
    assert reason in found and bool(found) == bool(reason)


def test_the_command_names_each_failure_and_goes_past_a_broken_package(tmp_path, capsys):
    for task in (
        make_task("Capital of Peru?", "Lima", id="a"),
        make_task("Twice 4? Answer: 8", "8", id="b"),
        essay_task("c"),
    ):
        write_package(task, tmp_path / task.id)
    assert rinr("tasks", "check", tmp_path, "--json") == 1
    assert [json.loads(line)["verdict"] for line in capsys.readouterr().out.splitlines()] == [
        "sound",
        "failed",
        "unchecked",
    ]
    (tmp_path / "b/tests/rubric.json").write_text("[{")
    assert rinr("tasks", "check", tmp_path) == 2 and "1 sound, 1 failed, 1 not checked" in capsys.readouterr().out
    assert rinr("tasks", "check", tmp_path / "a") == 0
