"""Between rinr's messages, which are the same for every model, and a conversation as the OpenAI API has it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rinr_core.agent.calls import Action, WrittenCall
from rinr_core.agent.context import call_instructions
from rinr_core.agent.tools import NO_TOOLS, Tools
from rinr_core.agent.translation import as_actions, as_named_call
from rinr_core.models.protocols import Reply
from rinr_core.models.responses import Said
from rinr_core.models.thoughts import KNOWN
from rinr_core.records import Message

NOT_RUN = "Error: this call was not run"


class Transcript:
    def __init__(self, native: bool) -> None:
        self._native = native
        self._turns: list[dict[str, Any]] = []
        self._unanswered: list[str] = []  # the ids of calls; the API wants a result for each
        self._calls = 0

    def request(self, news: Sequence[Message], tools: Tools) -> dict[str, Any]:
        """Add the news, and give the conversation so far."""
        tools = tools if self._native else NO_TOOLS
        for at, message in enumerate(news):
            has_result = at + 1 < len(news) and news[at + 1].role == "tool"
            if message.role == "tool" and self._unanswered:
                self._answer(message.text)
                continue
            while self._unanswered:
                self._answer(NOT_RUN)
            if message.role == "assistant" and has_result and tools and (named := as_named_call(message.text, tools)):
                self._call(named[0], [({}, named[1])])
            elif message.role == "system" and tools:  # the server has its own words for how to call
                self._say("system", message.text.replace(call_instructions(tools), "", 1).strip())
            elif message.role == "tool":
                self._say("user", f"Result: {message.text}")
            elif message.images:
                pictures = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
                self._say(message.role, [*pictures, {"type": "text", "text": message.text}])
            else:
                self._say(message.role, message.text)
        functions = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools.values()]
        offered = {"tools": [{"type": "function", "function": function} for function in functions]} if tools else {}
        return {"messages": list(self._turns), **offered}

    def read(self, said: Said, generated: int, tools: Tools) -> Reply:
        """Add a reply, and give what the model said and did, without what it thought."""
        text, mid_thought = _spoken(said.text)
        cut, native = mid_thought or said.end == "length", self._native and bool(tools)
        if cut or not (native and said.calls):
            self._say("assistant", text)
            return Reply(text, generated, "tokens" if cut else None, () if native else None)
        calls = list(map(_written, said.calls))
        # A server cannot read a malformed call back, so that one goes into the conversation bare.
        shown = [call or WrittenCall("unknown", [], {}) for call in calls]
        self._call(text, list(zip(said.calls, shown, strict=True)), said.reasoning)
        good = iter(as_actions(text, list(filter(None, calls)), tools))
        actions = tuple(
            next(good) if call else Action(json.dumps(given.get("function")), None)
            for given, call in zip(said.calls, calls, strict=True)
        )
        return Reply("\n".join(action.text for action in actions), generated, None, actions)

    def _say(self, role: str, content: str | list[Any]) -> None:
        self._turns.append({"role": role, "content": content})

    def _answer(self, text: str) -> None:
        self._turns.append({"role": "tool", "tool_call_id": self._unanswered.pop(0), "content": text})

    def _call(
        self, prose: str, calls: Sequence[tuple[dict[str, Any], WrittenCall]], reasoning: dict[str, Any] | None = None
    ) -> None:
        """Each call comes with the fields that the server gave it, if it was the model's own."""
        made = []
        for given, call in calls:
            self._calls += 1
            self._unanswered.append(name := given.get("id") or f"call{self._calls:05}")  # Mistral wants nine characters
            function = {"name": call.tool, "arguments": json.dumps(call.named, ensure_ascii=False)}
            made.append({**given, "id": name, "type": "function", "function": function})
        self._turns.append({"role": "assistant", "content": prose or None, "tool_calls": made, **(reasoning or {})})


def _written(call: dict[str, Any]) -> WrittenCall | None:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        given = call["function"].get("arguments") or {}
        named = {**(json.loads(given) if isinstance(given, str) else given)}
        json.dumps(named, ensure_ascii=False, allow_nan=False).encode()  # or it could not be stored
        return WrittenCall(call["function"]["name"].strip(), [], named)
    return None


def spoken_so_far(text: str) -> str:
    """Of a reply that is still coming."""
    return "" if any(opener.startswith(text.lstrip()) for opener, _ in KNOWN) else _spoken(text)[0]


def _spoken(text: str) -> tuple[str, bool]:
    """The text after the model's thoughts, and whether it stopped inside one. An answer may mention their marks."""
    for opener, closer in KNOWN:
        thought, closed, rest = text.partition(closer)
        if text.lstrip().startswith(opener) or (closed and opener not in thought):  # or the prompt opened it
            return rest.strip(), not closed
    return text.strip(), False
