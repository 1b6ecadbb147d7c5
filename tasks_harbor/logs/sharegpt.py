"""ShareGPT: a record for each conversation, whose turns have a `from` and a `value`."""

from collections.abc import Iterator

from rinr_core.conversations import Conversation
from tasks_harbor.logs.chat_turns import messages_of, role_of, turns_of
from tasks_harbor.logs.log_file import LogFile
from tasks_harbor.logs.transcript import Record


def recognises(record: Record) -> bool:
    return any(role_of(turn, "from") for turn in turns_of(record))


def read(file: LogFile) -> Iterator[Conversation]:
    return file.each(_conversation)


def _conversation(record: Record, file: LogFile) -> Conversation:
    return Conversation(file.source(), "sharegpt", messages_of(record, "from", "value", file))
