"""Small logs, written by hand, and a way to read them."""

import json

from tasks_harbor.logs import Skipped, read_logs


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read(folder, content, name="log"):
    """Write text, bytes or one JSON value to a file, and return its conversations and what was skipped."""
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    skipped = Skipped()
    return list(read_logs([path], skipped)), skipped


def read_one(folder, content):
    [conversation], skipped = read(folder, content)
    assert not skipped.counts
    return conversation


def said(conversation, role="user"):
    return [message.text for message in conversation.messages if message.role == role]


def calls(conversation):
    return [(c.tool, c.arguments, c.result, c.failed) for message in conversation.messages for c in message.calls]


def chat(question, answer="Yes."):
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


def node(role, text="", content=None, name=None, **fields):
    return {
        "author": {"role": role, "name": name},
        "content": content or {"content_type": "text", "parts": [text]},
    } | fields


def chatgpt(*messages):
    mapping = {"0": {"message": None, "parent": None}}
    for number, message in enumerate(messages, 1):
        mapping[str(number)] = {"message": message, "parent": str(number - 1)}
    return {"title": "A chat", "id": "chat-1", "mapping": mapping, "current_node": str(len(messages))}


def claude_ai(*messages):
    return {"uuid": "chat-1", "chat_messages": [{"uuid": str(n)} | message for n, message in enumerate(messages)]}
