"""One line of work in a Claude Code session. Most records of type "user" are not the user's."""

import re
from typing import Any

from rinr_core.conversations import LogMessage
from rinr_core.files import clean_text
from tasks_harbor.logs import claude_code_files, claude_code_input
from tasks_harbor.logs.claude_code_input import Queue
from tasks_harbor.logs.claude_code_rewinds import Rewinds
from tasks_harbor.logs.content import attachments_of, output_text, text_of, texts_of
from tasks_harbor.logs.injected import split_trailing
from tasks_harbor.logs.log_file import label
from tasks_harbor.logs.transcript import Echoes, Record, Transcript, storable

_INJECTED_FLAGS = ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly", "isSynthetic", "planContent")
_ERROR_TAGS = re.compile(r"</?tool_use_error>")


class Chain:
    def __init__(self, source: str, delegated: bool) -> None:
        self.source = source
        self.folder: str | None = None
        self.first_turn: str | None = None  # names the first typed turn, in any file that holds a copy of it
        self._delegated = delegated  # its user is the parent agent
        self._transcript = Transcript()
        self._replies: dict[str, LogMessage] = {}  # by message id, since the last prompt
        self._call_ids: set[tuple[str, str]] = set()
        self._open_turn: LogMessage | None = None  # the typed turn that attached files would belong to
        self._echoes = Echoes()
        self._queue = Queue()
        self._rewinds = Rewinds(self._transcript.messages)

    def take(self, kind: str, record: Record) -> None:
        self.folder = self.folder or label(record.get("cwd"))
        self._rewinds.enter(record)
        if kind == "assistant":
            self._assistant(record)
        elif kind == "user":
            self._user(record)
        elif kind == "attachment":
            self._attachment(record["attachment"])
        elif kind == "queue-operation":
            self._queue.take(record)
        elif kind == "system" and record.get("subtype") == "local_command":
            self._input("command", record, record.get("content"), by_person=True)

    def finish(self) -> list[LogMessage]:
        for content in self._queue.drain(everything=True):
            self._input("queue", {}, content, by_person=True)
        self._rewinds.mark_abandoned()
        return self._transcript.messages

    def _assistant(self, record: Record) -> None:
        for content in self._queue.drain():
            self._input("queue", {}, content, by_person=True)
        self._echoes.forget()
        self._open_turn = None
        message = record["message"]
        content = message["content"]
        if record.get("isApiErrorMessage") or message.get("model") == "<synthetic>":
            self._transcript.add("system", text_of(content))
            return
        reply_id = message.get("id")
        for block in [{"type": "text", "text": content}] if type(content) is str else content:
            kind = block["type"]
            if kind == "text" and block["text"].strip():
                text, reply = storable(block["text"]), self._reply(reply_id)
                if text != reply.text:  # some versions write the reply so far on each of its lines
                    reply.text = f"{reply.text}\n\n{text}" if reply.text else text
            elif kind == "tool_use" and (reply_id, block.get("id")) not in self._call_ids:
                self._transcript.call(block.get("id"), block["name"], block.get("input"), self._reply(reply_id))
                if reply_id and block.get("id"):
                    self._call_ids.add((reply_id, block["id"]))

    def _reply(self, reply_id: str | None) -> LogMessage:
        if not reply_id:
            return self._transcript.open_reply()
        if reply_id not in self._replies:
            self._replies[reply_id] = self._transcript.new_reply()
        return self._replies[reply_id]

    def _user(self, record: Record) -> None:
        content = record["message"]["content"]
        results = [] if type(content) is str else [block for block in content if block.get("type") == "tool_result"]
        for block in results:
            self._result(block, record.get("toolUseResult") if len(results) == 1 else None)
        if not results or len(results) < len(content):
            self._input("prompt", record, content, _is_by_person(record), can_rewind=not results)

    def _result(self, block: Record, details: Any) -> None:
        call = self._transcript.take_call(block.get("tool_use_id"))
        text, failed = output_text(block.get("content")), bool(block.get("is_error"))
        reminders: list[str] = []
        if "</system-reminder" in text[-100:]:
            text, reminders = split_trailing(text, only="system-reminder")
            text = text.rstrip("\n")
        tool = call.tool if call else None
        said = claude_code_input.said_in_result(tool, text, failed, details)
        if failed:
            text = _ERROR_TAGS.sub("", text)
        elif call and tool == "Read":
            text = claude_code_files.read_result(call, text, details)
        elif call and type(details) is dict:
            original = details.get("originalFile") or details.get("originalFileContents")
            call.original = clean_text(original) if type(original) is str else None
        self._transcript.result(call, text, failed)
        # One refusal is copied to each of the calls that were made together.
        if said and self._echoes.is_new(str(block.get("tool_use_id")), said.strip()):
            self._say(said)
        for reminder in reminders:
            self._relayed(reminder)

    def _attachment(self, attachment: Record) -> None:
        if attachment.get("type") == "queued_command":
            by_person = attachment.get("commandMode", "prompt") == "prompt" and _is_by_person(attachment)
            self._input("attachment", attachment, attachment["prompt"], by_person)
        elif attachment.get("type") == "file" and self._open_turn:
            claude_code_files.attach(self._open_turn, attachment)

    def _input(self, channel: str, record: Record, content: Any, by_person: bool, can_rewind: bool = False) -> None:
        texts = texts_of(content)
        typed, injected = claude_code_input.split_input(texts, raw=channel == "queue")
        if channel != "queue":
            self._queue.delivered(typed)
        if record.get("isCompactSummary"):
            self._open_turn = None  # the files that follow are restored context
        if self._delegated or not by_person:
            self._transcript.add("system", "\n".join(texts))
            self._relayed("\n".join(texts))
            return
        files = attachments_of(content) + claude_code_files.mentions(typed)
        if can_rewind and (typed or files or "<command-name>" in injected):
            self._rewinds.prompt(record)
            self._replies.clear()
            self._call_ids.clear()
            if typed and not self.first_turn and record.get("uuid"):
                self.first_turn = f"{record['uuid']} {hash(typed)}"
        self._transcript.add("system", injected)
        if (typed or files) and self._echoes.is_new(channel, typed.strip()):
            self._open_turn = self._transcript.add("user", typed, files)
        self._relayed(injected)

    def _relayed(self, reminder: str) -> None:
        if said := claude_code_input.said_in_reminder(reminder):
            self._queue.delivered(said)
            if self._echoes.is_new("reminder", said):
                self._say(said)

    def _say(self, text: str) -> None:
        self._transcript.add("system" if self._delegated else "user", text)


def _is_by_person(record: Record) -> bool:
    if any(map(record.get, _INJECTED_FLAGS)):
        return False
    origin = record.get("origin") or "human"
    return (origin.get("kind") if type(origin) is dict else origin) in ("human", "unclassified")
