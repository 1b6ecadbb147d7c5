"""Turns with no record around them: a bare list, a list on each line, or a turn on each line."""

from collections.abc import Iterator

from rinr_core.conversations import Conversation
from tasks_harbor.logs.chat_turns import add_turns, role_of
from tasks_harbor.logs.log_file import MALFORMED, WRONG_SHAPE, LogFile
from tasks_harbor.logs.transcript import Record, Transcript


def recognises(record: Record) -> bool:
    if role_of(record, "role"):
        return "content" in record or "tool_calls" in record
    return "value" in record and role_of(record, "from") is not None


def read(file: LogFile) -> Iterator[Conversation]:
    transcript = Transcript()
    conversation: Conversation | None = None
    list_line = 0
    for turn in file.records:
        name, role_key, text_key = ("sharegpt", "from", "value") if "from" in turn else ("openai", "role", "content")
        if conversation is None or list_line != file.stream.list_line:
            if conversation and conversation.messages:
                yield conversation
            transcript, list_line = Transcript(), file.stream.list_line
            conversation = Conversation(file.source(list_line), name, transcript.messages)
        try:
            add_turns(transcript, (turn,), role_key, text_key, file)
        except WRONG_SHAPE:
            file.skip(MALFORMED)
    if conversation and conversation.messages:
        yield conversation
