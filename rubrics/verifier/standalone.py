"""A package's verifier: python3 -m verifier.standalone WORK LOGS

After a fault it writes no reward, which Harbor does not take for a zero.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import chat, commands, judging, reward
from .attempt import CALLS, REPLY, Attempt

TESTS = next(folder for folder in Path(__file__).resolve().parents[1:] if folder.is_dir())  # past a zip
NOBODY = 65534
RETRIES = 5


def verify(work: Path, logs: Path) -> None:
    (reward_file := logs / "verifier/reward.json").unlink(missing_ok=True)
    rubric, attempt = reward.read_rubric(TESTS / "rubric.json"), attempt_in(work, logs)
    judged = [criterion for criterion in rubric if criterion["check"] == reward.JUDGE]
    judge = json.loads((TESTS / "judge.json").read_text(encoding="utf-8")) if judged else {}
    asked = [judging.requests(attempt, judging.Setting(**judge["setting"]), **c["settings"]) for c in judged]
    scores = executable_scores(rubric, attempt, logs)
    worth_asking = reward.gates_hold(rubric, scores)
    for criterion, requests in zip(judged, asked, strict=True):
        try:
            votes = [_vote(request, judge) for request in requests if worth_asking]
        except chat.Overflow:
            votes, bare = (
                [],
                judging.requests(judging.BARE, judging.Setting(**judge["setting"]), **criterion["settings"]),
            )
            _vote(bare[0], judge)
        scores[criterion["name"]] = judging.combined(votes, criterion["settings"].get("avoid", False)).score
    result = reward.total(rubric, scores)
    reward_file.parent.mkdir(parents=True, exist_ok=True)
    reward_file.with_name("scores.json").write_text(json.dumps(result["scores"], indent=1))
    reward_file.write_text(json.dumps({"reward": result["reward"], "passed": float(result["passed"])}))


def executable_scores(rubric: reward.Rubric, attempt: Attempt, logs: Path) -> dict[str, float]:
    assert attempt.work
    scores = {}
    # Commands come after all that reads the files, as they may change them.
    for criterion in sorted(rubric, key=lambda criterion: bool(commands.script_of(criterion))):
        if criterion["check"] != reward.JUDGE:
            script = commands.script_of(criterion)
            seen = attempt._replace(ran=_confined(*script, attempt.work, logs)) if script else attempt
            scores[criterion["name"]] = float(reward.CHECKS[criterion["check"]](seen, **criterion["settings"]))
    return scores


def attempt_in(work: Path, logs: Path) -> Attempt:
    left, calls, steps = Attempt(None, work=work), [], []
    # The agent's own mess earns nothing, but does not leave the trial ungraded.
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        entries = [json.loads(line) for line in (left.text(CALLS) or "").split("\n") if line.strip()]
        calls = [{"tool": entry["tool"], "arguments": dict(entry["arguments"])} for entry in entries]
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        for step in json.loads(Attempt(None, work=logs).text("artifacts/trajectory.json") or "")["steps"]:
            if results := (step.get("observation") or {}).get("results"):
                made = [json.dumps([c["function_name"], c["arguments"]]) for c in step.get("tool_calls") or ()]
                steps.append({"role": "assistant", "text": "\n".join([str(step["message"]), *made])})
                steps += [{"role": "tool", "text": str(result.get("content"))} for result in results]
    reply = left.text(REPLY)
    return Attempt(reply and reply.strip(), calls, steps, work)


def _confined(script: str, seconds: float, work: Path, logs: Path) -> tuple[int | None, str]:
    """Run a script that may run the agent's code, out of reach of the rubric, the reward and the judge's key."""
    work.mkdir(exist_ok=True)
    hidden = [word for folder in (TESTS, logs) if folder.is_dir() for word in ("--tmpfs", str(folder))]
    prefix, user = ["bwrap", "--dev-bind", "/", "/", *hidden, "--unshare-all", "--cap-drop", "ALL"], None
    if not shutil.which("bwrap") or subprocess.run([*prefix, "true"]).returncode:
        if os.geteuid():
            sys.exit("A command check needs bubblewrap, or a verifier that runs as root and so can change its user.")
        prefix, user = [], NOBODY
        subprocess.run(["chown", "-hR", str(NOBODY), work], check=True)
        for folder in filter(Path.is_dir, (TESTS, logs)):
            folder.chmod(0o700)
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as output:
        source.write(script.encode())
        source.seek(0)
        process = subprocess.Popen(
            [*prefix, "bash", "-c", 'eval "$(cat)"'],
            stdin=source,
            stdout=output,
            stderr=output,
            cwd=work,
            env={"PATH": os.environ["PATH"], "HOME": "/tmp", "LANG": "C.UTF-8"},
            user=user,
            group=user,
            extra_groups=[] if user else None,
            start_new_session=True,
        )
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        status = process.poll()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return status, output.read(commands.MAX_OUTPUT).decode(errors="replace")


def _vote(request: chat.Request, judge: Mapping[str, Any]) -> judging.Verdict:
    fixed = {"model": os.environ.get("RINR_JUDGE_MODEL") or judge["model"], "max_tokens": judge["max_tokens"]}
    if not (url := os.environ.get("RINR_JUDGE_URL") or judge["url"]) or not fixed["model"]:
        sys.exit("This task has judged criteria. Set RINR_JUDGE_URL and RINR_JUDGE_MODEL.")
    exchange = chat.exchange(request | fixed, judging.verdict_of)
    try:
        request = next(exchange)
        while True:
            request = exchange.send(_posted(url, request, judge["seconds"]))
    except StopIteration as done:
        return done.value


def _posted(url: str, request: chat.Request, seconds: float) -> tuple[bool, str]:
    import http.client
    import urllib.error
    import urllib.request

    post = urllib.request.Request(f"{url.rstrip('/')}/chat/completions", json.dumps(request).encode())
    post.add_header("Content-Type", "application/json")
    post.add_unredirected_header("Authorization", f"Bearer {os.environ.get('RINR_JUDGE_KEY') or 'none'}")
    for retry in range(RETRIES):
        try:
            with urllib.request.urlopen(post, timeout=seconds) as response:
                return True, json.load(response)["choices"][0]["message"]["content"] or ""
        except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code < 500 and error.code not in (408, 409, 429):
                return False, f"Error code: {error.code} - {error.read().decode(errors='replace')}"
            print(f"The judge did not answer: {error}", file=sys.stderr)
        time.sleep(2**retry / 2)
    sys.exit("The judge cannot be reached.")


if __name__ == "__main__":
    verify(*map(Path, sys.argv[1:]))
