"""Where Claude Code keeps typed words other than in a prompt: after a command, inside a result, or in the queue."""

import re
from typing import Any

from tasks_harbor.logs.content import attachments_of, text_of, texts_of
from tasks_harbor.logs.injected import split_parts
from tasks_harbor.logs.transcript import Record

# Their arguments set the program up, and the assistant is not asked anything.
_SETTINGS = frozenset(
    {
        *("model", "effort", "fast", "config", "theme", "color", "output-style", "permissions", "mcp", "plugin"),
        *("resume", "rename", "export", "add-dir", "login"),
    }
)
_COMMAND_NAME = re.compile(r"<command-name>/?([^<]*)</command-name>")
_RAW_COMMAND = re.compile(r"/([\w:-]+)(?:\s+(.*))?", re.DOTALL)

_REFUSALS = ("The user doesn't want to", "Permission for this tool use was denied")
_REASON = re.compile(r"(?:the user said|following reason for the rejection):\s*")
_AFTER_REASON = "\n\nNote: The user's next message"
_NOT_A_REASON = "The user wants to clarify these questions"
_ANSWER = re.compile(r'"="(.*?)"(?=, "|\.|$)', re.DOTALL)

_RELAYED = re.compile(r"<system-reminder>\s*The user sent (?:the following|a new) message[^:\n]*:\s*")
_AFTER_RELAYED = re.compile(r"\n\n(?:Please address this message|IMPORTANT: After|This is how Claude)|</system-rem")


def split_input(texts: list[str], raw: bool = False) -> tuple[str, str]:
    """What was typed and what was injected. `raw` input has not had its slash command expanded yet."""
    typed, injected = split_parts(texts)
    if raw and (command := _RAW_COMMAND.fullmatch(typed)):
        return _request(command[1], command[2] or ""), injected
    if not typed and (command := _COMMAND_NAME.search(injected)):
        arguments = injected.partition("<command-args>")[2].rpartition("</command-args>")[0]
        return _request(command[1], arguments), injected
    return typed, injected


def said_in_result(tool: str | None, text: str, failed: bool, details: Any) -> str:
    """The reason given for refusing a call, or the answers to the agent's questions."""
    if failed:
        reason = _REASON.search(text) if text.startswith(_REFUSALS) else None
        said = text[reason.end() :].partition(_AFTER_REASON)[0].strip() if reason else ""
        return "" if said.startswith(_NOT_A_REASON) else said
    if tool != "AskUserQuestion":
        return ""
    if type(details) is dict and type(details.get("answers")) is dict:
        notes = [note.get("notes") for note in (details.get("annotations") or {}).values()]
        return "\n".join(text_of(answer) for answer in [*details["answers"].values(), *notes] if answer)
    return "\n".join(_ANSWER.findall(text))


def said_in_reminder(reminder: str) -> str:
    """A message typed while the agent worked, which older versions pass on in a reminder."""
    found = _RELAYED.match(reminder)
    return _AFTER_RELAYED.split(reminder[found.end() :], maxsplit=1)[0].strip() if found else ""


class Queue:
    """Messages typed while the agent worked. Most are logged again on delivery; this keeps those that are not."""

    def __init__(self) -> None:
        self._waiting: list[Any] = []
        self._handed_over: list[Any] = []  # to the agent, in the middle of its turn

    def take(self, record: Record) -> None:
        operation, content = record.get("operation"), record.get("content")
        if operation == "enqueue":
            _typed(content), attachments_of(content)  # a malformed one should fail here, on its own line
            self._waiting.append(content)
        elif operation == "popAll":  # taken back to be edited
            self._waiting.clear()
        elif content in self._waiting or (self._waiting and not content):
            content = self._waiting.pop(self._waiting.index(content) if content else 0)
            if operation == "remove":
                self._handed_over.append(content)

    def delivered(self, typed: str) -> None:
        """Several queued messages may arrive as the lines of one."""
        for held in (self._handed_over, self._waiting):
            for content in held:
                if _typed(content) == typed.strip():
                    held.remove(content)
                    return
        for held in (self._handed_over, self._waiting):
            held[:] = [content for content in held if f"\n{_typed(content)}\n" not in f"\n{typed.strip()}\n"]

    def drain(self, everything: bool = False) -> list[Any]:
        due, self._handed_over = self._handed_over, []
        return due + self._waiting if everything else due


def _typed(content: Any) -> str:
    return split_input(texts_of(content), raw=True)[0].strip()


def _request(command: str, arguments: str) -> str:
    return "" if command in _SETTINGS else arguments.strip()
