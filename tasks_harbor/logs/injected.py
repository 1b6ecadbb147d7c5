"""Tell what a person typed from what their program sent in their name.

One list serves every format, because a run of any agent may be saved in any of them. Only the edges of a text are
looked at, so a person can quote any of this in the middle of a message.
"""

import re
from collections.abc import Iterable, Sequence

from rinr_core.conversations import Attachment, LogMessage
from tasks_harbor.logs.transcript import Transcript

_INJECTED_TAG = "|".join(
    (
        # Claude Code
        r"system[-_](?:reminder|instruction)|(?:local-)?command-[a-z]+|bash-[a-z-]+|ide_[a-z_]+|mcp-[a-z-]+",
        r"[a-z-]+-hook|(?:teammate|agent|cross-session)-message|user-memory-input|fork-boilerplate|skill-format",
        r"new-diagnostics|background-task-[a-z]+|[a-z_-]+[-_]notification",
        # Codex
        r"environment_context|user_instructions|collaboration_mode",
        r"turn_aborted|user_shell_command|user_action|recommended_plugins|(?:codex_internal|goal)_context|hook_prompt",
        r"in-app-browser-context|image_resize_notice",
        # Cline and OpenHands
        r"environment_details|uploaded_files",
    )
)
_OPENING = re.compile(rf"\s*<({_INJECTED_TAG})(?:\s[^<>]*)?>")
_CLOSING = re.compile(rf"</({_INJECTED_TAG})(?:\s[^<>]*)?>")
_AROUND_TYPED = re.compile(r"</?(?:pasted_content|user_query|send_user_message_question_reply)(?:\s[^<>]*)?>\n?")

# Texts that are injected from end to end, by how they begin.
_NOTICES = (
    # Claude Code
    "Caveat: The messages below were generated",
    "[Request interrupted by user",
    "This session is being continued from a previous conversation",
    "Another Claude session sent a message",
    "Base directory for this skill:",
    "Called the Read tool with the following input:",
    "Result of calling the Read tool:",
    "Stop hook feedback:",
    "[Image: source:",
    "[Image: original",
    "[SYSTEM NOTIFICATION",
    # Codex
    "<permissions instructions>",
    "<skill>\n<name>",
    "Another language model started to solve this problem",
    "Warning: apply_patch was requested via",
    "Warning: The maximum number of unified exec",
    "Warning: Your account was flagged",
    # Terminus and OpenHands
    "You are picking up work from a previous AI agent",
    "You are about to hand off your work",
    "The next agent has a few questions for you",
    "Here are the answers the other agent provided",
    "Previous response had parsing errors",
    "Previous response had warnings",
    "Are you sure you want to mark the task as complete?",
    "Please continue working on the task on whatever approach",
)

# Templates around a typed request: how one begins -> what stands before the request, and after it.
_CODEX_REQUEST = (re.compile(r"^#+ My request(?: for Codex)?:", re.MULTILINE), None)
_TEMPLATES: dict[str, tuple[re.Pattern[str], str | None]] = {
    "# Context from my IDE setup": _CODEX_REQUEST,
    "# Files mentioned by the user": _CODEX_REQUEST,
    "# In app browser": _CODEX_REQUEST,
    "# Selected text": _CODEX_REQUEST,
    "## My request for Codex": _CODEX_REQUEST,
    "# AGENTS.md instructions": (re.compile(r"</INSTRUCTIONS>|\Z"), None),
    "You are an AI assistant tasked with solving command-line tasks": (
        re.compile(r"\n(?:Task Description|Instruction):\n"),
        "\nCurrent terminal state:",
    ),
    "Here's a running example of how to perform a task": (
        re.compile(r"- NEW TASK DESCRIPTION -+"),
        "\n--------------------- END OF NEW TASK",
    ),
    "We're currently solving the following issue": (re.compile(r"\nISSUE:\n"), "\nINSTRUCTIONS:\n"),
}
_TEMPLATE_OPENINGS = tuple(_TEMPLATES)

# Agents without tool calls get their commands' output as the next user turn.
_OUTPUTS = (
    "New Terminal Output:",
    "Current Terminal Screen:",
    "Current terminal state:",
    "OBSERVATION:\n",
    "EXECUTION RESULT of [",
    "<returncode>",
    "<tool_response>",
    "<tool_result>",
    "<function_results>",
)
MAYBE_OUTPUT = "Observation:"  # scientists type this too
_TELLING_HEADS = frozenset(opening[:5] for opening in (*_NOTICES, *_TEMPLATES, *_OUTPUTS, MAYBE_OUTPUT))


def is_plain(text: str) -> bool:
    """A quick look that clears most typed text."""
    return "<" not in text and text.lstrip()[:5] not in _TELLING_HEADS


def is_tool_output(text: str) -> bool:
    return text.lstrip().startswith(_OUTPUTS)


def split_typed(text: str) -> tuple[str, str]:
    """What the person typed, and what was put around it."""
    if is_plain(text):
        return text, ""
    typed, injected = _peel(text)
    if typed.lstrip().startswith(_NOTICES):
        return "", text
    if typed.lstrip().startswith(_TEMPLATE_OPENINGS):
        typed, template = _fill_of(typed.lstrip())
        typed, inner = _peel(typed)
        injected += template + inner
    unwrapped = _AROUND_TYPED.sub("", typed)
    return unwrapped.strip() if injected or unwrapped != typed else typed, "\n".join(injected).strip()


def split_trailing(text: str, only: str = "") -> tuple[str, list[str]]:
    """A text without the injected elements at its end, and those elements."""
    elements: list[str] = []
    end = len(text)
    while (close := text.rfind("</", 0, end)) >= 0:
        found = _CLOSING.match(text, close, end)
        if not found or text[found.end() : end].strip() or (only and found[1] != only):
            break
        start = text.rfind(f"<{found[1]}", 0, close)
        if start < 0:
            break
        elements.append(text[start : found.end()])
        end = start
    return text[:end], elements[::-1]


def split_parts(texts: Iterable[str]) -> tuple[str, str]:
    """`split_typed` over the parts of one message."""
    halves = [split_typed(text) for text in texts]
    return "\n".join(typed for typed, _ in halves if typed), "\n".join(rest for _, rest in halves if rest)


def add_user_turn(transcript: Transcript, texts: Iterable[str], files: Sequence[Attachment] = ()) -> LogMessage | None:
    typed, injected = split_parts(texts)
    transcript.add("system", injected)
    return transcript.add("user", typed, files)


def _peel(text: str) -> tuple[str, list[str]]:
    leading = []
    start = 0
    while (found := _OPENING.match(text, start)) and (close := text.find(f"</{found[1]}", found.end())) >= 0:
        end = text.find(">", close) + 1 or len(text)
        leading.append(text[start:end].lstrip())
        start = end
    typed, trailing = split_trailing(text[start:])
    return typed, leading + trailing


def _fill_of(text: str) -> tuple[str, list[str]]:
    before, after = next(marks for opening, marks in _TEMPLATES.items() if text.startswith(opening))
    found = before.search(text)
    if not found:
        return text, []
    end = text.rfind(after, found.end()) if after else -1
    end = len(text) if end < 0 else end
    return text[found.end() : end], [text[: found.end()], text[end:]]
