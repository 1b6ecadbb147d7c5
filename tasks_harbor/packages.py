"""A task as a Harbor package. Its verifier is the same checking code that training uses, and needs no rinr."""

import json
import shlex
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path

import tomli_w

from rinr_core.errors import BadInput
from rinr_core.files import read_text
from rinr_core.records import Task, Trajectory
from rinr_core.schema import parse
from rinr_core.store import FORMAT
from rubrics.grading import grade, rubric_problem

IMAGE = "python:3.12.7-slim"
DELIVERY = '\n\n---\nWrite your final reply to /app/reply.txt. End it with a line of the form "Answer: <answer>".\n'
TEST_SCRIPT = "#!/bin/sh\nexec python3 /tests/checks.py /tests/rubric.json /app /logs/verifier/reward.json\n"


def write_package(task: Task, folder: Path) -> None:
    environment = {"network_mode": "no-network"}
    config = {
        "schema_version": "1.4",
        "artifacts": ["/app"],
        "task": {"name": f"rinr/{task.id}"},
        "metadata": {
            "rinr": {"format": FORMAT, **task.model_dump(include={"reference", "family", "source", "links"})},
        },
        "agent": {"timeout_sec": 600.0, "user": "nobody"},
        "environment": environment,
        "verifier": {"environment_mode": "separate", "environment": environment},
    }
    contents = {
        "task.toml": tomli_w.dumps(config),
        "instruction.md": task.instruction + DELIVERY,
        "environment/Dockerfile": f"FROM {IMAGE}\nRUN install -d -o nobody /app\nWORKDIR /app\n",
        "tests/Dockerfile": f"FROM {IMAGE}\nCOPY . /tests\n",
        "tests/test.sh": TEST_SCRIPT,
        "tests/checks.py": _checking_code(),
        "tests/rubric.json": json.dumps([criterion.model_dump() for criterion in task.rubric], indent=1) + "\n",
    }
    if task.solution:
        contents["solution/turns.json"] = json.dumps([turn.model_dump() for turn in task.solution], indent=1) + "\n"
        contents["solution/solve.sh"] = _oracle(task)
    for name, text in contents.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")
        if path.suffix == ".sh":
            path.chmod(0o755)


def read_package(folder: Path) -> Task:
    try:
        config = tomllib.loads(read_text(path := folder / "task.toml"))
        if not (ours := config.get("metadata", {}).get("rinr")):
            raise BadInput(f"{path} has no [metadata.rinr]. rinr reads only the Harbor tasks that it wrote.")
        if (version := ours.pop("format", None)) != FORMAT:
            raise BadInput(f"{path} has format {version}, and this rinr reads format {FORMAT}. Upgrade rinr.")
        rubric = json.loads(read_text(path := folder / "tests/rubric.json"))
        solution = json.loads(read_text(path)) if (path := folder / "solution/turns.json").exists() else ()
    except ValueError as error:
        raise BadInput(f"{path}: {error}.") from error
    instruction = read_text(folder / "instruction.md").replace(DELIVERY.rstrip(), "").strip()
    task = parse(
        Task, {**ours, "id": folder.name, "instruction": instruction, "rubric": rubric, "solution": solution}, folder
    )
    if problem := rubric_problem(task.rubric):
        raise BadInput(f"{folder / 'tests/rubric.json'}: {problem}.")
    on_reply = [criterion for criterion in task.rubric if criterion.outcome and criterion.check != "tool_used"]
    if (
        task.solution
        and any(c.weight for c in on_reply)
        and not grade(on_reply, Trajectory(messages=task.solution)).passed
    ):
        raise BadInput(f"{folder / 'solution/turns.json'} does not pass the task's rubric. Mend it, or delete it.")
    return task


def _oracle(task: Task) -> str:
    """Leaves the files that the verified solution would leave."""
    calls = "\n".join(json.dumps(c.settings) for c in task.rubric if c.check == "tool_used")
    outputs = {"reply.txt": task.solution[-1].text, "calls.jsonl": calls}
    return "#!/bin/sh\n" + "".join(f"printf '%s\\n' {shlex.quote(v)} > /app/{k}\n" for k, v in outputs.items() if v)


@cache
def _checking_code() -> str:
    return files("rubrics").joinpath("checks.py").read_text(encoding="utf-8")
