"""ChatGPT's export: each conversation is a `mapping` of nodes, read back from its `current_node`."""

import re
from collections.abc import Iterator

from rinr_core.conversations import Attachment, Conversation
from tasks_harbor.logs.branches import OTHER_BRANCH, branch_to
from tasks_harbor.logs.log_file import LogFile, label
from tasks_harbor.logs.transcript import Record, Transcript, parsed, storable

_UNSEEN_CONTENT = frozenset({"thoughts", "reasoning_recap", "model_editable_context", "user_editable_context"})
_REASONING_TOOL = "a8km123"  # the first reasoning models logged their thoughts as this tool's output
_MARKUP = re.compile("\ue200([^\ue200\ue201]*)\ue201|[\ue200-\ue206]|【[^【】†]*†[^【】]*】")


def recognises(record: Record) -> bool:
    return any("message" in node or "children" in node for node in record["mapping"].values() if type(node) is dict)


def read(file: LogFile) -> Iterator[Conversation]:
    return file.each(_conversation)


def _conversation(record: Record, file: LogFile) -> Conversation:
    nodes = record["mapping"]
    leaf = record.get("current_node")
    branch = branch_to(leaf if leaf in nodes else _latest_leaf(nodes), nodes, "parent")
    transcript = Transcript()
    for node in branch.values():
        if message := node.get("message"):
            _add(transcript, message, file)
    if len(branch) < len(nodes) and (others := sum(bool(nodes[key].get("message")) for key in nodes.keys() - branch)):
        file.skip(OTHER_BRANCH, others)
    session = label(record.get("conversation_id") or record.get("id"))
    return Conversation(file.source(), "chatgpt", transcript.messages, session)


def _latest_leaf(nodes: Record) -> str | None:
    parents = {node.get("parent") for node in nodes.values()}
    leaves = [key for key in reversed(nodes) if key not in parents]
    return max(leaves, key=lambda key: (nodes[key].get("message") or {}).get("create_time") or 0, default=None)


def _add(transcript: Transcript, message: Record, file: LogFile) -> None:
    content = message.get("content") or {}
    kind = content.get("content_type")
    if kind in _UNSEEN_CONTENT:
        return
    role = message["author"]["role"].lower()
    metadata = message.get("metadata") or {}
    recipient = message.get("recipient") or "all"
    text = _text(content)
    if role == "tool":
        tool = message["author"].get("name")
        if tool != _REASONING_TOOL:
            status = (metadata.get("aggregate_result") or {}).get("status") or ""
            failed = kind == "system_error" or status.startswith("failed") or None
            transcript.result(transcript.take_call(None, tool), _without_markup(text), failed)
    elif role == "assistant" and recipient != "all":
        is_json = text.lstrip().startswith("{") and recipient != "python"
        arguments = text if is_json else {"code" if kind == "code" else "input": text}
        transcript.call(None, recipient, arguments)
    elif metadata.get("is_visually_hidden_from_conversation") or message.get("channel") == "analysis":
        return
    elif role == "assistant":
        transcript.add("assistant", _without_markup(text))
    elif role == "user" and not metadata.get("is_user_system_message"):
        has_files = kind != "text" or "attachments" in metadata
        transcript.add("user", text, _attachments(content, metadata, file) if has_files else ())
    else:
        transcript.add("system", text)


def _text(content: Record) -> str:
    parts = content.get("parts")
    if parts is None:
        return content.get("text") or content.get("result") or ""
    if len(parts) == 1 and type(parts[0]) is str:
        return parts[0]
    # A spoken turn is a part with its transcription.
    return "\n".join(filter(None, (part.get("text") if type(part) is dict else part for part in parts)))


def _without_markup(text: str) -> str:
    if text.isascii() or not any(mark in text for mark in "\ue200\ue201\ue202\ue203\ue204\ue205\ue206【"):
        return text
    return _MARKUP.sub(_shown, text)


def _shown(markup: re.Match[str]) -> str:
    """A citation shows no words, but an entity is a name in the sentence."""
    kind, _, fields = (markup[1] or "").partition("\ue202")
    entity = parsed(fields) if kind.endswith("entity") else None
    return str(entity[1]) if type(entity) is list and len(entity) > 1 else ""


def _attachments(content: Record, metadata: Record, file: LogFile) -> list[Attachment]:
    files = [(one.get("id"), one.get("name")) for one in metadata.get("attachments") or ()]
    for part in content.get("parts") or ():
        if type(part) is dict and part.get("content_type") == "image_asset_pointer":
            file_id = (part.get("asset_pointer") or "image").rpartition("/")[2]
            if all(file_id != listed for listed, _ in files):
                files.append((file_id, None))
    return [
        Attachment(storable(name or file_id or "file"), file.archive.upload(file_id) if file.archive else None)
        for file_id, name in files
    ]
