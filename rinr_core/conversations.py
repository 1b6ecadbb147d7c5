"""A logged conversation, whatever format it came in. Plain classes, as a large export holds millions of messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rinr_core.records import Role


class Attachment(NamedTuple):
    """A file that the person gave."""

    name: str
    content: bytes | None  # None if the log names the file but does not hold it


@dataclass(slots=True)
class LoggedCall:
    tool: str
    arguments: dict[str, Any]
    result: str | None = None
    failed: bool = False  # it gave an error, or the person refused it
    original: str | None = None  # the file that it changed, as that was before


@dataclass(slots=True)
class LogMessage:
    role: Role  # "user" is only what a person typed; what their program put in for them is "system"
    text: str
    calls: Sequence[LoggedCall] = ()
    attachments: Sequence[Attachment] = ()
    abandoned: bool = False  # the person rewound the conversation to before it
    reviewed: bool = False  # the log marks this answer as checked by a person
    unchecked: bool = False  # it is our own agent's, and no one has said whether it is right


@dataclass(slots=True)
class Conversation:
    source: str  # the file, and the place in it
    format: str
    messages: list[LogMessage]
    session: str | None = None  # shared with its continuations, forks and side chains
    folder: str | None = None  # where the assistant worked
