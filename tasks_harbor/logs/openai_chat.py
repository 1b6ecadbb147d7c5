"""OpenAI's messages: a record for each conversation, whose turns have a `role` and a `content`."""

from collections.abc import Iterator

from rinr_core.conversations import Conversation
from tasks_harbor.logs.chat_turns import messages_of, role_of, turns_of
from tasks_harbor.logs.log_file import LogFile
from tasks_harbor.logs.transcript import Record


def recognises(record: Record) -> bool:
    return any(role_of(turn, "role") for turn in turns_of(record))


def read(file: LogFile) -> Iterator[Conversation]:
    return file.each(_conversation)


def _conversation(record: Record, file: LogFile) -> Conversation:
    return Conversation(file.source(), "openai", messages_of(record, "role", "content", file))
