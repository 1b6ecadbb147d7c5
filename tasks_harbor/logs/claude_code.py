"""Claude Code: a line for each event of a session, linked to the one before by `parentUuid`."""

from collections.abc import Iterator

from rinr_core.conversations import Conversation
from tasks_harbor.logs.claude_code_chain import Chain
from tasks_harbor.logs.log_file import UNKNOWN_RECORD, LogFile, label
from tasks_harbor.logs.transcript import Record

_EVENTS = frozenset({"user", "assistant", "system", "attachment", "queue-operation"})
_BOOKKEEPING = frozenset(
    {
        *("summary", "progress", "file-history-snapshot", "file-history-delta", "attribution-snapshot", "last-prompt"),
        *("permission-mode", "mode", "custom-title", "ai-title", "tag", "pr-link", "worktree-state", "task-summary"),
        *("agent-name", "agent-color", "agent-setting", "session-name", "session-end", "session-owner"),
        *("saved_hook_context", "content-replacement", "bridge-session", "speculation-accept", "tools-used"),
        *("api-request", "api-request-blob", "api-request-shape", "result", "rate_limit_event", "stream_event"),
    }
)
_LINKS = ("sessionId", "session_id", "parentUuid", "leafUuid", "messageId")


def recognises(record: Record) -> bool:
    kind = record["type"]
    if kind in ("user", "assistant") and type(record.get("message")) is dict:
        return "content" in record["message"]
    return (kind in _EVENTS or kind in _BOOKKEEPING) and any(key in record for key in _LINKS)


def read(file: LogFile) -> Iterator[Conversation]:
    session = _Session(file)
    file.feed(session.take)
    return session.conversations()


class _Session:
    """Sorts records into the main line and side chains, which parallel subagents write in between each other."""

    def __init__(self, file: LogFile) -> None:
        self._file = file
        self._main = Chain(file.name, delegated=False)
        self._sides: dict[str, Chain] = {}
        self._chain_of: dict[str, Chain] = {}  # by a record's uuid
        self._latest_side: Chain | None = None
        self._id: str | None = None

    def take(self, record: Record) -> None:
        kind, uuid = record.get("type", "").lower(), record.get("uuid")
        if uuid in self._chain_of:
            return  # resuming or compacting can write a record again
        is_side = record.get("isSidechain") or record.get("parent_tool_use_id")
        chain = self._side_chain(record) if is_side else self._main
        if uuid:
            self._chain_of[uuid] = chain
        if not self._id and "message" in record:
            # A resumed session opens with a copy of the one before, under that one's id.
            origin = record.get("forkedFrom") or record
            self._id = label(origin.get("sessionId") or origin.get("session_id"))
        chain.take(kind, record)
        if kind not in _EVENTS and kind not in _BOOKKEEPING:
            self._file.skip(UNKNOWN_RECORD)

    def conversations(self) -> Iterator[Conversation]:
        sessions, session = self._file.sessions, self._id
        if session:
            # Some versions give the copy a new id, and then only its first turn shows where it came from.
            first_turn = self._main.first_turn
            root = sessions.get(session, session)
            session = sessions[session] = sessions.setdefault(first_turn, root) if first_turn else root
        chains = [(chain, messages) for chain in (self._main, *self._sides.values()) if (messages := chain.finish())]
        for chain, messages in chains:
            source = chain.source if len(chains) > 1 else self._file.name
            yield Conversation(source, "claude_code", messages, session, chain.folder)

    def _side_chain(self, record: Record) -> Chain:
        agent, parent = record.get("agentId") or record.get("parent_tool_use_id"), record.get("parentUuid")
        chain = self._sides.get(agent) if agent else self._chain_of.get(parent or "")
        if chain is None and parent and not agent:
            chain = self._latest_side  # its parent was on a broken line
        if chain is None or chain is self._main:
            source = self._file.source()
            chain = self._sides[agent or source] = Chain(source, delegated=True)
        self._latest_side = chain
        return chain
