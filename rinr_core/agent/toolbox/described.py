"""A tool that lives in another process, and is known by its description and its JSON schema."""

import ast
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any, Literal

from rinr_core.agent.calls import format_call
from rinr_core.agent.sandbox.code_tools import Interpreters
from rinr_core.agent.tools import ToolError, usage_of
from rinr_core.files import clean_text, digest
from rinr_core.records import Call

NAME_CHARS, DESCRIPTION_CHARS, SUMMARY_CHARS = 64, 1024, 240  # the first is the OpenAI API's limit


@dataclass(frozen=True, eq=False)
class Entry:
    """A tool as its module or server has it."""

    origin: str
    name: str
    description: str
    schema: dict[str, Any]
    version: str
    use: Literal["anywhere", "sandbox", "live"]
    call: Callable[[dict[str, Any], Interpreters | None], Awaitable[str]]


class DescribedTool:
    choices: tuple[str, ...] = ()
    interpreters: Interpreters | None = None  # set on the copy that an episode gets

    def __init__(self, name: str, entry: Entry) -> None:
        self.name, self.entry = name, entry
        properties, required = entry.schema.get("properties") or {}, entry.schema.get("required") or ()
        self._originals: dict[str, str] = {}
        for original in sorted(properties, key=lambda original: original not in required):
            self._originals[usable_name(original, self._originals)] = original
        self.parameters: dict[str, Any] = entry.schema | {
            "type": "object",
            "properties": {ours: properties[original] for ours, original in self._originals.items()},
            "required": [ours for ours, original in self._originals.items() if original in required],
        }
        self.description = clean_text(entry.description).strip()[:DESCRIPTION_CHARS]
        self.usage = usage_of(name, self._originals, self.description[:SUMMARY_CHARS])
        self.version = digest(name, self.description, self.parameters, entry.version)

    def bind(self, positional: Iterable[Any], named: Mapping[str, Any]) -> Call:
        schemas, values = self.parameters["properties"], list(positional)
        given = dict(zip(schemas, values, strict=False))
        problems = ["too many arguments"] * (len(values) > len(schemas))
        problems += [f"{name} is given twice" for name in named if name in given]
        problems += [f"there is no parameter {name}" for name in named if name not in schemas]
        given |= named
        problems += [f"{name} is missing" for name in self.parameters["required"] if name not in given]
        if problems:
            raise ToolError(f"{problems[0]}; use {self.usage}")
        # Plain text cannot tell None from "null", and native models like to spell out what they leave unset.
        typed = {name: _typed(given[name], schemas[name]) for name in schemas if name in given}
        kept = {name: v for name, v in typed.items() if v is not None or name in self.parameters["required"]}
        return Call(tool=self.name, arguments=kept)

    def written(self, call: Call) -> str:
        named = dict(call.arguments)
        leading = list(takewhile(named.__contains__, self._originals))
        return format_call(self.name, [named.pop(name) for name in leading], named)

    async def run(self, call: Call) -> str:
        arguments = {self._originals[name]: value for name, value in call.arguments.items()}
        return clean_text(await self.entry.call(arguments, self.interpreters))


def usable_name(name: str, taken: Iterable[str] = ()) -> str:
    """One that both rinr's call syntax and the OpenAI API accept."""
    plain, used = re.sub(r"\W|^(?=\d|$)", "_", name, flags=re.ASCII), set(taken)
    endings = (f"_{number}" if number > 1 else "" for number in count(1))
    return next(new for ending in endings if (new := plain[: NAME_CHARS - len(ending)] + ending) not in used)


def _typed(value: Any, schema: object) -> Any:
    """A bare argument is text. It becomes the value that it spells, unless its parameter takes text."""
    kinds = _kinds(schema) - {"null"}
    if kinds == {"string"} and isinstance(value, int | float):
        return json.dumps(value)
    if isinstance(value, str) and "string" not in kinds:
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if not isinstance(spelt := read(value), str):
                    return json.loads(json.dumps(spelt, allow_nan=False))
    return value


def _kinds(schema: object) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    own = schema.get("type") or []
    options = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return set([own] if isinstance(own, str) else own).union(*map(_kinds, options))
