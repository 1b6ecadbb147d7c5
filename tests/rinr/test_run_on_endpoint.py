"""Whole runs with the policy at an endpoint."""

import json
import shlex
import subprocess
import sys
import threading
from collections import Counter

import pytest

from tasks_harbor.packages import write_package
from tests.samples import essay_task, rinr
from tests.server import completion, keyword_judge, refusal, serving
from tests.support import WORDS, word_rows, write_jsonl

KEY = "sk-test-0123456789abcdefghij"
PRICES = ["endpoint.input_price=1", "endpoint.output_price=10"]  # a request costs 0.0002, and at worst over 0.04
WITHOUT_TORCH = """import sys
sys.modules.update(torch=None, transformers=None, trl=None)
from rinr.cli import main
main()"""
TOOL = """from rinr_core.agent.tools import pure_tool
@pure_tool
def echo(text: str) -> str:
    return text
"""


def learner(request):
    """Right once it has seen a worked example."""
    asked = [message["content"] for message in request["messages"] if message["role"] == "user"]
    label = next((label for label, words in WORDS.items() if asked[-1].split()[-1] in words), "none")
    return f"Answer: {label}" if len(asked) > 1 else "I do not know."


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    table = write_jsonl(tmp_path / "words.jsonl", word_rows(160))

    def words(name, server, *settings):
        settings = (
            f"endpoint.url={server.url}",
            "endpoint.key_env=MINE",
            "policy.model=m",
            "evolve.steps=2",
            *settings,
        )
        return [name, f"--tasks={table}", f"--out={tmp_path / 'run'}", *(f"--set={setting}" for setting in settings)]

    return words


def summary_of(tmp_path):
    return json.loads((tmp_path / "run/summary.json").read_text())


def test_evolving_needs_no_torch_keeps_no_key_and_can_be_exported_and_gone_on_from(command, tmp_path, monkeypatch):
    with serving(lambda request: f"Your key is {KEY}.\n{learner(request)}") as server:
        words = [*command("evolve", server), "--model=named"]
        done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        summary, sent = summary_of(tmp_path), len(server.requests)
        assert (summary["model"], summary["test"]["before"], summary["test"]["after"]) == ("named", 0, 1)
        assert summary["spent"]["roles"]["policy"]["requests"] == sent and server.requests[0]["max_tokens"] == 4096
        stored = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
        assert KEY.encode() not in stored and b"Your key is [key]" in (tmp_path / "run/report.html").read_bytes()

        assert rinr("export", tmp_path / "run", "--out", tmp_path / "agent") == 0
        assert {path.name for path in (tmp_path / "agent").iterdir()} == {"harness", "hashed-splits.json"}
        monkeypatch.chdir(tmp_path)
        assert rinr(*shlex.split(done.stdout.partition("Go on from this agent: rinr")[2])) == 0


def test_a_killed_run_repeats_only_the_requests_in_flight(command, tmp_path):
    hanging, dead = threading.Semaphore(0), threading.Event()
    answered = Counter()

    def script(request):
        turn = sum(message["content"].startswith("Result: ") for message in request["messages"])
        if turn == 2 and answered.total() > 30 and not dead.is_set():
            hanging.release()
            dead.wait()
        else:
            answered[json.dumps(request)] += 1
        return "echo(a)" if turn < 2 else "Answer: plant"

    (tools := tmp_path / "echoing.py").write_text(TOOL)
    with serving(script) as server:
        settings = f"tools=[{tools}]", "model.tool_calls=plain", "policy.at_once=4", "eval.pass_at=[1]"
        words = command("eval", server, *settings)
        with subprocess.Popen([sys.executable, "-c", WITHOUT_TORCH, *words]) as process:
            all_hang = all(hanging.acquire(timeout=60) for _ in range(4))
            process.kill()
        dead.set()
        assert all_hang and rinr(*words) == 0
    summary = summary_of(tmp_path)
    assert set(answered.values()) == {1} and len(server.requests) == len(answered) + 4
    assert summary["spent"]["rollouts"] == 2 * summary["test"]["n"] == len(answered) / 3
    assert summary["spent"]["tokens"] == 10 * len(answered) + 4 * 4096


def test_a_money_cap_of_two_worst_cases_buys_learning_and_leaves_room_for_the_test(command, tmp_path):
    with serving(learner) as server:
        assert rinr(*command("evolve", server, *PRICES, "budget.money=0.085")) == 0
    summary = summary_of(tmp_path)
    assert summary["budget_spent"] == "budget.money" and summary["spent"]["rollouts"] > 90
    assert summary["spent"]["money"] == pytest.approx(0.0002 * len(server.requests)) and summary["test"]["n"]


def test_a_cap_too_low_for_the_test_stops_within_it_and_can_be_raised(command, tmp_path, capsys):
    with serving(lambda _: completion("Answer: plant", usage=(100, 4000))) as server:
        assert rinr(*command("eval", server, *PRICES, "budget.money=0.5")) == 1 and len(server.requests) == 12
        assert "Raise it" in capsys.readouterr().err
        assert rinr(*command("eval", server, *PRICES, "budget.money=50")) == 0
    assert summary_of(tmp_path)["spent"]["rollouts"] == len(server.requests)


def test_checking_the_tasks_is_held_to_the_budget(command, tmp_path):
    for n in range(40):
        write_package(
            essay_task().model_copy(update={"id": f"t{n}", "instruction": f"Explain {n}."}), tmp_path / f"in/{n}"
        )
    with serving(keyword_judge) as server:
        words = command("eval", server, *PRICES, "endpoint.model=m", "endpoint.max_tokens=10", "budget.money=0.01")
        assert rinr(*words, "--tasks", tmp_path / "in") == 1
    assert 0 < 0.0002 * len(server.requests) <= 0.01 and all("response_format" in sent for sent in server.requests)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("run", [], "Use `rinr evolve`"),
        ("train", [], "Use `rinr evolve`"),
        ("evolve", ["budget.money=5", "policy.input_price=1"], "policy.output_price"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_sent(command, tmp_path, capsys, name, settings, message):
    with serving(learner) as server:
        assert rinr(*command(name, server, *settings)) == 2 and message in capsys.readouterr().err
    assert not server.requests and not (tmp_path / "run").exists()


def test_a_wrong_key_is_bad_input(command, capsys):
    with serving(lambda _: refusal(401, f"{KEY} is wrong")) as server:
        assert rinr(*command("eval", server, "policy.at_once=64")) == 2
    assert len(server.requests) <= 64 and KEY not in str(capsys.readouterr())
