"""OpenAI's message format: a line of JSON for each conversation, with a list of `messages`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from rinr_core.errors import BadInput
from rinr_core.files import clean_text, json_lines
from rinr_core.records import Call, Conversation, LogMessage

ROLE_NAMES = {"developer": "system", "function": "tool"}


def recognises(path: Path) -> bool:
    if path.suffix.lower() not in (".jsonl", ".ndjson"):
        return False
    _, first = next(json_lines(path), (0, None))
    return isinstance(first, dict) and isinstance(first.get("messages"), list)


def read(path: Path) -> Iterator[Conversation]:
    for line, record in json_lines(path):
        try:
            yield Conversation(source=f"{path.name}:{line}", messages=tuple(map(_message, record["messages"])))
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise BadInput(f"{path}, line {line}: not a list of OpenAI messages, each with a known role.") from error


def _message(raw: dict[str, Any]) -> LogMessage:
    content = raw.get("content") or ""
    text = content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)
    calls = tuple(_call(call["function"]) for call in raw.get("tool_calls") or ())
    return LogMessage.model_validate(
        {"role": ROLE_NAMES.get(raw["role"], raw["role"]), "text": clean_text(text), "calls": calls}
    )


def _call(function: dict[str, Any]) -> Call:
    arguments = function.get("arguments") or {}
    written = clean_text(arguments if isinstance(arguments, str) else json.dumps(arguments))
    try:
        return Call(tool=function["name"], arguments=from_json(written))
    except ValueError:
        # Models do write broken arguments. It is a bad call in a sound log, and it will not replay.
        return Call(tool=function["name"], arguments={"unparsed": written})
