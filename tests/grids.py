"""Batch files whose jobs are quick, because their policy is a scripted server."""

import json

import yaml

from tests.server import refusal
from tests.support import WORDS, word_rows, write_jsonl


def learns_from_examples(request):
    """Knows the words once its harness has worked examples, and until then takes all for animals."""
    if request["model"].endswith("missing"):
        return refusal(404, "there is no such model")
    messages = request["messages"]
    word = messages[-1]["content"].split()[-1]
    is_plant = word in WORDS["plant"] and any(message["role"] == "assistant" for message in messages)
    return f"Answer: {'plant' if is_plant else 'animal'}"


def write_batch(folder, url, grid, command="evolve", **settings):
    tasks = folder / "words.jsonl"
    if not tasks.exists():
        write_jsonl(tasks, word_rows())
    shared = {"tasks.path": str(tasks), "policy.url": url, "policy.model": "scripted", "evolve.steps": 2}
    shared |= {key.replace("__", "."): value for key, value in settings.items()}
    (path := folder / "grid.yaml").write_text(
        yaml.safe_dump({"command": command, "set": shared, "grid": grid}, sort_keys=False)
    )
    return path


def rows_of(out, table="jobs"):
    return json.loads((out / "batch.json").read_text())[table]


def files_with(text, folder):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]
