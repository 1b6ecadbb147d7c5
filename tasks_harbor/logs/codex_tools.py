"""Codex's calls, and the several ways in which it wraps their output."""

import re
from typing import Any

from tasks_harbor.logs.content import output_text
from tasks_harbor.logs.transcript import Record, Transcript, parsed

# In `codex exec --json` one item is both a call and its result: its type -> the fields that are its arguments.
EXEC_TOOLS = {
    "command_execution": ("command",),
    "file_change": ("changes",),
    "web_search": ("query",),
    "mcp_tool_call": (),
    "collab_tool_call": ("prompt",),
}

_HEADER = re.compile(r"(?:Chunk ID|Exit code|Wall time): .*\n(?:.+\n){0,5}?Output:\n?")
_EXIT_CODE = re.compile(r"(?:Exit code:|exited with code) (-?\d+)")
_FAILURE = re.compile(r"(?:exec command|patch) rejected|aborted|failed (?:in sandbox|to parse)|apply_patch verif")


def add_call(transcript: Transcript, item: Record) -> None:
    arguments = item.get("arguments") or item.get("action")
    if "input" in item:  # a free-form tool, such as apply_patch
        arguments = {"input": item["input"]}
    tool = item.get("name") or item["type"].removesuffix("_call")
    transcript.call(item.get("call_id") or item.get("id"), tool, arguments).failed = item.get("status") == "failed"


def add_output(transcript: Transcript, item: Record) -> str:
    """Returns what the person answered, if the call asked them something."""
    call = transcript.take_call(item.get("call_id"))
    text, failed = _unwrapped(item.get("output", item.get("tools")))
    transcript.result(call, text, failed)
    reply = parsed(text) if call and call.tool == "request_user_input" else None
    if type(reply) is not dict:
        return ""
    answers = (answer for question in reply.get("answers", {}).values() for answer in question["answers"])
    return "\n".join(answer.removeprefix("user_note: ") for answer in answers)


def add_exec_call(transcript: Transcript, kind: str, item: Record) -> None:
    arguments = item.get("arguments") or {key: item[key] for key in EXEC_TOOLS[kind] if key in item}
    transcript.call(item.get("id"), item.get("tool") or kind, arguments)
    text, _ = _unwrapped(item.get("result") or item.get("error"))
    failed = item.get("exit_code") or item.get("status") in ("failed", "declined")
    transcript.result(transcript.take_call(item.get("id")), item.get("aggregated_output") or text, failed)


def _unwrapped(output: Any) -> tuple[str, bool | None]:
    """The tool's own output, and whether it failed, if the log says."""
    if type(output) is str and output.startswith("{"):
        inner = parsed(output)
        if type(inner) is dict and inner.keys() == {"output", "metadata"}:
            output = inner
    if type(output) is dict and ("output" in output or "content" in output):
        failed = (output.get("metadata") or {}).get("exit_code") or output.get("success") is False
        return output_text(output.get("output", output.get("content"))), bool(failed)
    text = output_text(output)
    if header := _HEADER.match(text):
        code = _EXIT_CODE.search(header[0])
        return text[header.end() :], bool(code and code[1] != "0")
    return text, True if _FAILURE.match(text) else None
