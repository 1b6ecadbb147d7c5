"""Codex, in three shapes: records in a `payload` envelope, older bare records, and the events of `codex exec --json`.

An enveloped log holds each message twice: as an item that the model saw, and as an event for the screen.
"""

import re
from collections.abc import Iterator, Sequence

from rinr_core.conversations import Attachment, Conversation, LogMessage
from tasks_harbor.logs import codex_tools
from tasks_harbor.logs.content import attachments_of, linked, text_of, texts_of
from tasks_harbor.logs.injected import split_parts
from tasks_harbor.logs.log_file import UNKNOWN_RECORD, LogFile, label
from tasks_harbor.logs.transcript import Echoes, Record, Transcript

_ENVELOPES = frozenset({"session_meta", "response_item", "event_msg", "turn_context", "compacted"})
_EXEC_EVENTS = frozenset(
    {"thread.started", "session.created", "turn.started", "turn.completed", "turn.failed"}
    | {"item.started", "item.updated", "item.completed"}
)
_BOOKKEEPING = _EXEC_EVENTS | {
    *("reasoning", "ghost_snapshot", "compaction", "compaction_summary", "context_compaction", "world_state"),
    *("inter_agent_communication", "inter_agent_communication_metadata", "token_usage_record", "todo_list", "error"),
}
_IMAGE_LABEL = re.compile(r"<image\b[^<>]*>|</image>")
_ONE_ELEMENT = re.compile(r"\s*<([a-z]+[_-][a-z_-]+)[\s>].*</\1>\s*", re.DOTALL)


def recognises(record: Record) -> bool:
    kind = record.get("type")
    if "payload" in record:
        return kind in _ENVELOPES
    if kind == "message":
        return record["content"][0]["type"] in ("input_text", "output_text")
    return kind in _EXEC_EVENTS or record.get("record_type") == "state" or _is_bare_header(record)


def read(file: LogFile) -> Iterator[Conversation]:
    rollout = _Rollout(file)
    file.feed(rollout.take)
    if rollout.transcript.messages:
        yield Conversation(file.name, "codex", rollout.transcript.messages, rollout.session, rollout.folder)


def _is_bare_header(record: Record) -> bool:
    return {"id", "timestamp"} < record.keys() <= {"id", "timestamp", "instructions", "git", "cwd"}


class _Rollout:
    def __init__(self, file: LogFile) -> None:
        self.transcript = Transcript()
        self.session: str | None = None
        self.folder: str | None = None
        self._file = file
        self._delegated = False  # its user is another agent
        self._echoes = Echoes()
        self._prompts: list[int] = []  # where each typed turn that still stands is, among the messages

    def take(self, record: Record) -> None:
        kind = record.get("type")
        if kind == "event_msg":
            self._event(record["payload"])
        elif kind == "response_item":
            self._item(record["payload"], has_events=True)
        elif kind == "session_meta":
            self._header(record["payload"])
        elif kind == "turn_context":
            self.folder = self.folder or label(record["payload"].get("cwd"))
        elif kind == "compacted":
            self.transcript.add("system", record["payload"].get("message") or "")
        elif kind in ("thread.started", "session.created"):
            self._header({"id": record.get("thread_id") or record.get("session_id")})
        elif kind == "item.completed":
            self._exec_item(record["item"])
        elif kind is None and "id" in record and "timestamp" in record:
            self._header(record)
        elif "record_type" not in record:
            self._item(record, has_events=False)

    def _header(self, header: Record) -> None:
        if self.session:
            return  # a fork repeats its parent's header after its own
        source = header.get("source")
        spawn = source.get("subagent") if type(source) is dict else None
        self._delegated = spawn is not None
        parent = spawn.get("thread_spawn", {}).get("parent_thread_id") if type(spawn) is dict else None
        parent = parent or header.get("parent_thread_id") or header.get("forked_from_id") or header.get("session_id")
        own_id = label(header.get("id"))
        if root := label(parent) or own_id:
            self.session = self._file.sessions[own_id or root] = self._file.sessions.get(root, root)
        self.folder = label(header.get("cwd"))

    def _event(self, event: Record) -> None:
        """Every other event repeats an item or reports progress."""
        kind = event["type"]
        if kind == "user_message":
            urls = [*(event.get("images") or ()), *(event.get("local_images") or ())]
            self._user("event", [event["message"]], [linked(url, number) for number, url in enumerate(urls, 1)])
        elif kind == "agent_message":
            self._reply("event", event["message"])
        elif kind == "item_completed":
            item = event["item"]
            if item["type"] == "UserMessage":
                self._user("completed", texts_of(item["content"]), attachments_of(item["content"]))
            elif item["type"] == "AgentMessage":
                self._reply("completed", text_of(item["content"]))
        elif kind in ("task_complete", "turn_complete"):
            self._echoes.forget()
        elif kind == "thread_rolled_back" and event["num_turns"] > 0 and self._prompts:
            undone = self._prompts[-event["num_turns"] :]
            del self._prompts[-len(undone) :]
            for message in self.transcript.messages[undone[0] :]:
                message.abandoned = True

    def _item(self, item: Record, has_events: bool) -> None:
        kind = item.get("type") or ("message" if "role" in item else "")
        if kind == "message":
            self._message(item["role"].lower(), item["content"], has_events)
        elif kind == "agent_message":  # from another agent
            self.transcript.add("system", text_of(item.get("content")))
        elif kind.endswith("_call"):
            codex_tools.add_call(self.transcript, item)
        elif kind.endswith("_output"):
            answers = codex_tools.add_output(self.transcript, item)
            self.transcript.add("system" if self._delegated else "user", answers)
        elif kind not in _BOOKKEEPING:
            self._file.skip(UNKNOWN_RECORD)

    def _message(self, role: str, content: object, has_events: bool) -> None:
        if role == "assistant":
            self._reply("item", text_of(content))
        elif role == "user":
            texts = []
            for text in texts_of(content):
                # New versions bring new wrappers. If the person did type this one, its event will say so.
                if has_events and _ONE_ELEMENT.fullmatch(text):
                    self._context(text)
                elif not _IMAGE_LABEL.fullmatch(text):
                    texts.append(text)
            self._user("item", texts, attachments_of(content))
        else:
            self.transcript.add("system", text_of(content))

    def _exec_item(self, item: Record) -> None:
        kind = item.get("type") or item["item_type"]
        if kind in ("agent_message", "assistant_message"):
            self._reply("exec", item["text"])
        elif kind == "user_message":
            self._user("exec", texts_of(item.get("text") or item["content"]), ())
        elif kind in codex_tools.EXEC_TOOLS:
            codex_tools.add_exec_call(self.transcript, kind, item)
        elif kind not in _BOOKKEEPING:
            self._file.skip(UNKNOWN_RECORD)

    def _user(self, channel: str, texts: list[str], files: Sequence[Attachment]) -> None:
        typed, injected = split_parts(texts)
        if injected and self._echoes.is_new(channel, ("system", injected)):
            self._context(injected)
        if not (typed.strip() or files):
            return
        messages = self.transcript.messages
        if self._echoes.is_new(channel, ("user", "".join(typed.split()))):
            self.transcript.add("system" if self._delegated else "user", typed, files)
            self._prompts.append(len(messages) - 1)
        elif self._prompts:
            _keep_fuller(messages[self._prompts[-1]], files)

    def _context(self, text: str) -> None:
        self.transcript.add("system", text)
        if not self.folder and (found := re.search(r"<cwd>([^<]+)</cwd>|Current working directory: (.+)", text)):
            self.folder = label(found[1] or found[2])

    def _reply(self, channel: str, text: str) -> None:
        if self._echoes.is_new(channel, ("assistant", text.strip())):
            self.transcript.add("assistant", text)


def _keep_fuller(turn: LogMessage, files: Sequence[Attachment]) -> None:
    """One copy of a turn may name an image while the other holds it."""
    if not turn.attachments or any(file.content for file in files):
        turn.attachments = files
