"""Whole runs on tasks that need a judge or a sandbox, or that may only be evaluated, on a tiny real model."""

import json

from rinr_core.files import seed_from
from tasks_harbor.packages import write_package
from tests.marks import needs_sandbox
from tests.samples import FOREIGN, chat, essay_task, rinr, write_chats, write_file_task, write_foreign
from tests.server import serving, shown, unreliable
from tests.support import write_jsonl

SMALL = ["cycles=1", "model.dtype=float32", "agent.max_turn_tokens=6", "evolve.steps=1", "evolve.survey=4"]
SMALL += ["train.updates=2", "train.groups=2", "train.group_size=4"]


def options(*settings):
    return [f"--set={setting}" for setting in (*SMALL, *settings)]


def whimsical_judge(request):
    """Gives a random model's babble any verdict, and falls for a claim of success on one task."""
    reply = shown(request)["attempt"]["final reply"]
    if "Explain" in reply or "everything" in reply:
        return {"verdict": "met" if "everything" in reply and "topic 7." in str(request) else "not met"}
    return {"verdict": ["met", "partly", "not met"][seed_from(reply) % 3]}


def test_logs_go_through_a_judge_to_updates_an_audit_and_a_bundle(tiny, tmp_path, monkeypatch, capsys):
    from rinr_core.models.token_chat import TokenChat

    async def never_cut_off(self, news, sampling, tools, reply=TokenChat.reply):
        return (await reply(self, news, sampling, tools))._replace(cut_by=None)  # a random model does not end its turn

    monkeypatch.setattr(TokenChat, "reply", never_cut_off)
    logs = write_chats(tmp_path / "logs.jsonl", *(chat(f"Explain topic {n}.", "It is so.") for n in range(70)))
    with serving(whimsical_judge) as server:
        command = ["run", "--tasks", logs, "--model", tiny, "--out", run := tmp_path / "run"]
        command += options(f"endpoint.url={server.url}", "endpoint.model=alpha-1", "evolve.reflector=embedded")
        assert rinr(*command, "--dry-run") == 0 and not server.requests
        assert rinr(*command) == 0 and "mean score" in capsys.readouterr().out
        summary = json.loads((run / "summary.json").read_text())
        assert summary["intake"]["dropped"] == {"it is passed by claiming success": 1}
        assert summary["test"]["after"] == summary["evaluation"]["overall"]["after"]["reward"] > 0
        assert [update["mixed"] > 0 for update in summary["cycles"][0]["updates"]] == [True, True]
        assert not any(word in str(server.requests) for word in (summary["final"]["harness"], "careful assistant"))

        sent = len(server.requests)
        for name in ("summary.json", "report.html"):
            (run / name).unlink()
        assert rinr(*command) == 0 and len(server.requests) == sent
        assert rinr("judge", "audit", run, "--set", "auditor.model=alpha-2") == 2
        assert rinr("tasks", "export", run, "--out", tmp_path / "bundle") == 0
    exported = {path.parent.name for path in (tmp_path / "bundle").glob("*/task.toml")}
    assert len(exported) == 69 - summary["splits"]["test"]
    assert set() < {path.parent.name for path in (tmp_path / "bundle/trajectories").glob("*/*.json")} <= exported

    capsys.readouterr()
    with serving(unreliable(lambda _: {"verdict": "not met"})) as server:
        auditor = ["--set", f"auditor={{url: '{server.url}', model: beta, seconds: 0.3}}"]
        assert rinr("judge", "audit", run, "--sample", 5, "--json", *auditor) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["n"], result["agreement"], result["lower"]) == (5, 0, 5)


def test_a_benchmark_with_a_canary_is_evaluated_whole(tiny, tmp_path):
    rows = [{"question": f"Q{n}?", "ideal": "x", "distractors": ["y"], "canary": "c"} for n in range(7)]
    table = write_jsonl(tmp_path / "t.jsonl", rows)
    assert rinr("eval", "--tasks", table, "--model", tiny, "--out", tmp_path / "run") == 0
    assert json.loads((tmp_path / "run/summary.json").read_text())["splits"] == {"test": 7}


@needs_sandbox
def test_a_run_takes_the_sandboxed_tasks_that_are_sound_and_says_why_not_the_others(tiny, tmp_path):
    tasks = tmp_path / "tasks-in"
    write_file_task("table", tasks)
    write_file_task("json", tasks, solves=False)
    write_foreign("steps", tasks)
    write_foreign("shared", tasks, **{"tests/test.sh": FOREIGN["shared"]["tests/test.sh"] + "curl x"})
    write_package(essay_task(), tasks / "essay")
    everything = options("cycles=0", "splits.test=0.97", "splits.dev=0.01", "splits.gate=0.01")
    assert rinr("eval", "--tasks", tasks, "--model", tiny, "--out", tmp_path / "run", *everything) == 0
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["test"]["n"] == 2 and not summary["spent"]["ungraded"]
    assert all(
        word in str(summary["intake"]["dropped"]) for word in ("needs a judge", "downloads", "solution does not")
    )
