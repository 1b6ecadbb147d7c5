"""A rubric as a rewardkit folder. It has no gates and no anchors, and it scores a judge's time-out as 0."""

import re

import tomli_w

from rinr_core.records import WORK, Task
from rubrics.judge import JudgeSettings
from rubrics.verifier.attempt import REPLY
from rubrics.verifier.reward import JUDGE
from tasks_harbor.packages import Contents

FOLDER = "tests/rewardkit"
CHECKS = '''"""The executable criteria of ../rubric.json."""

import sys
from functools import cache
from pathlib import Path

from rewardkit import criteria, criterion

sys.path.insert(0, str(tests := Path(__file__).resolve().parent.parent))
from verifier.reward import JUDGE, read_rubric
from verifier.standalone import attempt_in, executable_scores

rubric = read_rubric(tests / "rubric.json")


@cache
def scores(workspace):
    return executable_scores(rubric, attempt_in(workspace, Path("/logs")), Path("/logs"))


@criterion(description="{which}")
def checked(workspace: Path, which: str) -> float:
    return scores(workspace)[which]


for entry in rubric:
    if entry["check"] != JUDGE:
        criteria.checked(entry["name"], name=entry["name"], weight=entry["weight"])
'''


def rewardkit_files(task: Task, judge: JudgeSettings) -> Contents:
    judged = [criterion for criterion in task.rubric if criterion.check == JUDGE]
    weights = {"judge": sum(c.weight for c in judged), "checks": sum(c.weight for c in task.rubric if c.check != JUDGE)}
    weights = {name: weight for name, weight in weights.items() if weight}
    contents: Contents = {f"{FOLDER}/reward.toml": tomli_w.dumps({"reward": [{"name": "reward", "weights": weights}]})}
    if "checks" in weights:
        contents[f"{FOLDER}/checks.py"] = CHECKS
    if "judge" in weights:
        tables = [
            {
                "name": f"c{number}_" + re.sub(r"[^A-Za-z0-9]+", "_", criterion.name)[:40],
                "description": " It is part of: ".join(
                    filter(None, map(criterion.settings.get, ("question", "context")))
                ),
                "type": "likert",
                "points": 3,
                "weight": criterion.weight,
                "negate": criterion.settings.get("avoid", False),
            }
            for number, criterion in enumerate(judged, 1)
        ]
        shown = WORK if task.sandbox or task.assets else f"{WORK}/{REPLY}"
        model = {"judge": f"openai/{judge.model}"} if judge.model else {}
        declared = {**model, "files": [shown], "reference": "/tests/rewardkit/task.md", "samples": judge.votes}
        contents[f"{FOLDER}/judge.toml"] = tomli_w.dumps({"judge": declared, "criterion": tables})
        answer = f"\n\n# The right answer\n\n{task.reference}" if task.reference else ""
        contents[f"{FOLDER}/task.md"] = f"# The task\n\n{task.request}{answer}\n"
    return contents
