"""Claude.ai's export: `chat_messages` with `content` blocks or, in older ones, only `text` with inline tags."""

import re
from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter

from rinr_core.conversations import Attachment, Conversation
from tasks_harbor.logs.branches import OTHER_BRANCH, branch_to
from tasks_harbor.logs.content import output_text, text_of
from tasks_harbor.logs.log_file import LogFile, label
from tasks_harbor.logs.transcript import Record, Transcript, storable

_PARENT = "parent_message_uuid"
# An artifact's body is the answer, so only its tags go.
_MARKUP = re.compile(r"<antThinking>(?:[^<]++|<(?!/antThinking>))*+(?:</antThinking>)?\s*|</?antArtifact\b[^<>]*>")
_PLACEHOLDER = "```\nThis block is not supported on your current device yet.\n```"


def recognises(record: Record) -> bool:
    return type(record["chat_messages"]) is list


def read(file: LogFile) -> Iterator[Conversation]:
    return file.each(_conversation)


def _conversation(record: Record, file: LogFile) -> Conversation:
    transcript = Transcript()
    for message in _current_branch(record, file):
        sender = message["sender"].lower()
        if sender == "assistant":
            _add_reply(transcript, message)
        else:
            text = text_of(message.get("content")) or message.get("text") or ""
            transcript.add("user" if sender in ("human", "user") else "system", text, _attachments(message))
    return Conversation(file.source(), "claude_ai", transcript.messages, label(record.get("uuid")))


def _current_branch(record: Record, file: LogFile) -> list[Record]:
    messages: list[Record] = record["chat_messages"]
    with suppress(KeyError, TypeError):  # without times, the order given is all there is
        # An export may be out of order. A turn and its reply can share a time, and then the sort keeps their order.
        messages = sorted(messages, key=itemgetter("created_at"))
    if not messages or _PARENT not in messages[-1]:  # older exports do not link their messages
        return messages
    nodes = {message["uuid"]: message for message in messages if "uuid" in message}
    parents = {message.get(_PARENT) for message in messages}
    if parents.isdisjoint(nodes):
        return messages
    leaf = record.get("current_leaf_message_uuid")
    if leaf not in nodes:
        leaf = next((key for key in reversed(nodes) if key not in parents), None)
    branch = branch_to(leaf, nodes, _PARENT)
    if len(branch) < len(nodes):
        file.skip(OTHER_BRANCH, len(nodes) - len(branch))
    return list(branch.values())


def _add_reply(transcript: Transcript, message: Record) -> None:
    """One logged reply holds a whole turn: text, calls, their results, and more text."""
    blocks = message.get("content")
    if not blocks or isinstance(blocks, str):
        text = blocks or message.get("text") or ""
        _say(transcript, text.replace(_PLACEHOLDER, "") if "`" in text else text)
        return
    unsaid: list[Record] = []
    for block in blocks:
        kind = block.get("type")
        if kind not in ("tool_use", "tool_result"):
            unsaid.append(block)
            continue
        _say(transcript, text_of(unsaid))
        unsaid.clear()
        if kind == "tool_use":
            transcript.call(block.get("id"), block["name"], block.get("input"))
        else:
            call = transcript.take_call(block.get("tool_use_id"), block.get("name"))
            transcript.result(call, output_text(block.get("content")), block.get("is_error"))
    _say(transcript, text_of(unsaid))


def _say(transcript: Transcript, text: str) -> None:
    transcript.add("assistant", (_MARKUP.sub("", text) if "<" in text else text).strip())


def _attachments(message: Record) -> list[Attachment]:
    attachments = []
    for number, one in enumerate(message.get("attachments") or (), 1):
        text = one.get("extracted_content")
        name = storable(one.get("file_name") or f"pasted-{number}.txt")
        attachments.append(Attachment(name, storable(text).encode() if text else None))
    for one in message.get("files") or message.get("files_v2") or ():
        name = storable(one.get("file_name") or "file")
        if not any(name == known.name and known.content for known in attachments):
            attachments.append(Attachment(name, None))
    return attachments
