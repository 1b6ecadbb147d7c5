"""Which messages of a Claude Code session the person rewound.

Parallel calls also branch the records, so the tree that counts is that of prompts: a message is abandoned if the
prompt that it follows is no ancestor of the last one.
"""

from itertools import pairwise

from rinr_core.conversations import LogMessage
from tasks_harbor.logs.transcript import Record

_START = 0  # stands for the prompt before the first


class Rewinds:
    def __init__(self, messages: list[LogMessage]) -> None:
        self._messages = messages
        self._parents = [_START]  # of each prompt, by its number
        self._prompt_of: dict[str | None, int] = {}  # by a record's uuid
        self._current = _START
        self._runs = [(0, _START)]  # from this message on, they follow this prompt
        self._linked_session: str | None = None

    def enter(self, record: Record) -> None:
        """A record whose parent is unknown, as after a compaction or a broken line, carries straight on."""
        if uuid := record.get("uuid"):
            parent = record.get("parentUuid") or record.get("logicalParentUuid")
            if parent in self._prompt_of:
                self._linked_session = record.get("sessionId", "")
                self._move_to(self._prompt_of[parent])
            self._prompt_of[uuid] = self._current

    def prompt(self, record: Record) -> None:
        """The record just entered is something that the person sent."""
        starts_over = record.get("parentUuid", "") is None and record.get("sessionId", "") == self._linked_session
        self._parents.append(_START if starts_over else self._current)
        self._move_to(len(self._parents) - 1)
        if uuid := record.get("uuid"):
            self._prompt_of[uuid] = self._current

    def mark_abandoned(self) -> None:
        standing = {_START}
        prompt = len(self._parents) - 1
        while prompt not in standing:
            standing.add(prompt)
            prompt = self._parents[prompt]
        for (start, prompt), (end, _) in pairwise([*self._runs, (len(self._messages), _START)]):
            if prompt not in standing:
                for message in self._messages[start:end]:
                    message.abandoned = True

    def _move_to(self, prompt: int) -> None:
        if prompt != self._current:
            self._current = prompt
            self._runs.append((len(self._messages), prompt))
