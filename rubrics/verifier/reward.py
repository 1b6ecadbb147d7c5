"""The checks by name, the rubric file, and how scores add up."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import answers, commands, files

JUDGE = "judge"
CHECKS: dict[str, Callable[..., float]] = {
    "answer": answers.answer,
    "number": answers.number,
    "choice": answers.choice,
    "identifiers": answers.identifiers,
    "tool_used": answers.tool_used,
    "format": answers.reply_format,
    "file": files.file,
    "table": files.table,
    "json": files.json_value,
    "command": commands.command,
    "python": commands.python,
}

Rubric = Sequence[Mapping[str, Any]]


def read_rubric(path: Path) -> Any:
    """rubric.json, in which {"from_file": NAME} stands for the text of a file beside it."""

    def inlined(value: dict[str, Any]) -> Any:
        if list(value) != ["from_file"]:
            return value
        if not (source := (path.parent / str(value["from_file"])).resolve()).is_relative_to(path.parent.resolve()):
            raise ValueError(f"{value['from_file']} lies outside {path.parent}")
        return source.read_text(encoding="utf-8-sig")

    return json.loads(path.read_text(encoding="utf-8-sig"), object_hook=inlined)


def gates_hold(rubric: Rubric, scores: Mapping[str, float]) -> bool:
    """Whether every gate that has a score so far is met."""
    return all(scores.get(c["name"], 1) == 1 for c in rubric if c.get("gate"))


def total(rubric: Rubric, scores: Mapping[str, float]) -> dict[str, Any]:
    weights = {c["name"]: c.get("weight", 1.0) for c in rubric}
    holds = gates_hold(rubric, scores)
    return {
        "scores": {name: scores[name] for name in weights},
        "reward": holds * sum(weight * scores[name] for name, weight in weights.items()) / sum(weights.values()),
        "passed": holds and all(scores[c["name"]] == 1 for c in rubric if c.get("outcome")),
    }
