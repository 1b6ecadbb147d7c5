"""The turns of a chat data set. OpenAI's format and ShareGPT differ in their keys, and borrow each other's habits."""

import re
from collections.abc import Iterable
from typing import Any

from rinr_core.conversations import LogMessage
from tasks_harbor.logs.content import attachments_of, output_text, text_of, texts_of
from tasks_harbor.logs.injected import MAYBE_OUTPUT, add_user_turn, is_plain, is_tool_output
from tasks_harbor.logs.log_file import LogFile
from tasks_harbor.logs.transcript import Record, Transcript, parsed, storable

_ROLE_NAMES = {
    "user": ("user", "human", "prompter"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "ai", "bot", "agent", "bard", "bing", "claude"),
    "system": ("system", "developer"),
    "tool": ("tool", "function", "observation", "ipython", "function_response", "tool_response", "environment"),
    "call": ("function_call", "tool_call"),
}
ROLES = {name: role for role, names in _ROLE_NAMES.items() for name in names}

_TURN_LISTS = (
    "messages",
    "conversations",
    "conversation",
    "history",
    "traj",
    "trajectory",
    "dialogue",
    "chat",
    "items",
)
_TABLE_COLUMNS = ("question", "instruction")  # beside these, earlier turns are a task's context
_TEXT_KEYS = ("content", "value", "text", "parts", "refusal")
_CALL_PARTS = ("tool_use", "tool_call")
_TAGGED_CALL = re.compile(r"<tool_call>((?:[^<]++|<(?!/?tool_call>))*+)</tool_call>")
_TAGGED_RESULT = re.compile(r"<tool_response>((?:[^<]++|<(?!/?tool_response>))*+)</tool_response>")
_THOUGHT = re.compile(r"\s*<(think|thinking)>.*?(?:</\1>\s*|\Z)", re.DOTALL)


def turns_of(record: Record) -> list[Any]:
    for key in _TURN_LISTS:
        turns = record.get(key)
        if type(turns) is list and (key in ("messages", "conversations") or record.keys().isdisjoint(_TABLE_COLUMNS)):
            return turns
    raise KeyError("no list of turns")


def role_of(turn: Any, role_key: str) -> str | None:
    return ROLES.get(str(turn.get(role_key)).strip().lower()) if type(turn) is dict else None


def messages_of(record: Record, role_key: str, text_key: str, file: LogFile) -> list[LogMessage]:
    transcript = Transcript()
    if record.get("system"):
        transcript.add("system", text_of(record["system"]))
    add_turns(transcript, turns_of(record), role_key, text_key, file)
    if record.get("reviewed") is True:
        _mark_reviewed(transcript.messages)
    if record.get("canary"):
        transcript.add("system", "This record has a canary, and is never to appear in training.")
    return transcript.messages


def add_turns(transcript: Transcript, turns: Iterable[Record], role_key: str, text_key: str, file: LogFile) -> None:
    messages = transcript.messages
    for turn in turns:
        role = ROLES.get(turn.get(role_key, ""))
        content = turn.get(text_key)
        if len(turn) == 2 and type(content) is str and content.strip():
            # Most turns are this simple, and a data set has millions.
            if role == "user" and is_plain(content):
                messages.append(LogMessage("user", storable(content)))
                continue
            if role == "assistant" and "<" not in content:
                messages.append(LogMessage("assistant", storable(content)))
                continue
        if content is None:
            content = next(filter(None, map(turn.get, _TEXT_KEYS)), None)
        role = role or role_of(turn, role_key) or role_of(turn, "role") or role_of(turn, "from")
        if role == "user":
            _add_user(transcript, turn, content)
        elif role == "assistant":
            _add_reply(transcript, turn, content)
        elif role == "tool":
            _add_result(transcript, turn, content)
        elif role == "system":
            transcript.add("system", text_of(content))
        elif role == "call" or turn.get("type") == "function_call":
            _add_calls(transcript, content or turn)
        elif turn.get("type") == "function_call_output":
            _add_result(transcript, turn, turn.get("output"))
        elif turn.get("type") != "reasoning":
            file.skip("a message with an unknown role")


def _add_user(transcript: Transcript, turn: Record, content: Any) -> None:
    for part in content if type(content) is list else ():
        if type(part) is dict and part.get("type") == "tool_result":
            _add_result(transcript, part, part.get("content"))
    texts = texts_of(content)
    if texts and _is_fed_back(transcript, turn, texts[0]):
        _add_result(transcript, turn, "\n".join(texts))
    else:
        add_user_turn(transcript, texts, attachments_of(content))


def _is_fed_back(transcript: Transcript, turn: Record, text: str) -> bool:
    """Whether a user turn is the output of what the assistant has just done."""
    if not transcript.messages or transcript.messages[-1].role not in ("assistant", "tool"):
        return False
    if is_tool_output(text) or turn.get("message_type") == "observation" or turn.get("tool_call_id"):
        return True
    previous = transcript.messages[-1]
    return text.startswith(MAYBE_OUTPUT) and bool(previous.calls or "Action:" in previous.text)


def _add_reply(transcript: Transcript, turn: Record, content: Any) -> None:
    text = "" if turn.get("channel") == "analysis" else text_of(content)
    calls = [*(turn.get("tool_calls") or ())] if type(turn.get("tool_calls")) is not str else [turn["tool_calls"]]
    if turn.get("function_call"):
        calls.append(turn["function_call"])
    if type(content) is list:
        calls += [part.get("value", part) for part in content if type(part) is dict and part.get("type") in _CALL_PARTS]
    if "<" in text:
        if thought := _THOUGHT.match(text):
            text = text[thought.end() :]
        if tagged := _TAGGED_CALL.findall(text):
            calls = calls or tagged
            text = _TAGGED_CALL.sub("", text).strip()
    reply = transcript.add("assistant", text) or (transcript.new_reply() if calls else None)
    for call in calls:
        _add_calls(transcript, call)
    if reply and turn.get("reviewed") is True:
        reply.reviewed = True


def _add_calls(transcript: Transcript, logged: Any) -> None:
    """One call or a list of them, as JSON or as a string of it."""
    calls = parsed(logged) if type(logged) is str else logged
    if type(calls) not in (dict, list):
        name = re.search(r"""["']name["']\s*:\s*["']([^"']+)""", logged)
        transcript.call(None, name[1] if name else "unknown", {"unparsed": logged})
        return
    for call in calls if type(calls) is list else (calls,):
        function = call.get("function") or call.get("custom") or call
        arguments = function.get("arguments") or function.get("input") or function.get("args")
        call_id = call.get("call_id") or call.get("id")
        transcript.call(call_id, function.get("name") or "unknown", arguments or function.get("parameters"))


def _add_result(transcript: Transcript, turn: Record, content: Any) -> None:
    call_id = turn.get("tool_call_id") or turn.get("tool_use_id") or turn.get("call_id")
    if not call_id and turn.get("tool_call_ids"):
        call_id = turn["tool_call_ids"][0]
    failed = turn.get("is_error", turn.get("status") == "error" or None)
    text = output_text(content)
    results = [text]
    if text.lstrip().startswith("<tool_response>"):
        results = [result.strip() for result in _TAGGED_RESULT.findall(text)] or results
    elif transcript.unanswered > 1 and not call_id and ("value" in turn or type(content) is list):
        # LLaMA-Factory's turns must alternate, so it answers parallel calls with one list.
        listed = parsed(text)
        if type(listed) is list and len(listed) == transcript.unanswered:
            results = [output_text(one.get("content", one) if type(one) is dict else one) for one in listed]
    for result in results:
        transcript.result(transcript.take_call(call_id, turn.get("name")), result, failed)


def _mark_reviewed(messages: list[LogMessage]) -> None:
    for message in reversed(messages):
        if message.role == "assistant":
            message.reviewed = True
            return
