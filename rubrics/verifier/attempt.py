"""What an agent left behind, as the checks see it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

REPLY, CALLS = "reply.txt", "calls.jsonl"  # in the working folder
MAX_FILE_BYTES = 64 * 2**20


class Attempt(NamedTuple):
    reply: str | None  # None if the agent did not finish
    calls: Sequence[Mapping[str, Any]] = ()  # {"tool", "arguments"} of each call that ran
    steps: Sequence[Mapping[str, str]] = ()  # {"role", "text"} of each turn before the reply
    work: Path | None = None
    ran: tuple[int | None, str] = (None, "")  # the exit status and output of this criterion's command

    def read(self, name: str) -> bytes | None:
        """A file of the working folder. A link is no file: it could point at the expected result."""
        try:
            if self.work and (path := self.work.resolve() / name).is_file() and path.resolve() == path:
                return path.read_bytes() if path.stat().st_size <= MAX_FILE_BYTES else None
        except OSError:
            pass
        return None

    def text(self, name: str) -> str | None:
        content = self.read(name)
        return None if content is None else content.decode("utf-8-sig", "replace").replace("\r\n", "\n")

    def names(self) -> list[str]:
        """The files of the working folder, the shallow ones first, without hidden ones and caches."""
        found = [path.relative_to(self.work) for path in self.work.rglob("*")] if self.work else []
        shown = [path for path in found if not any(part.startswith((".", "__pycache__")) for part in path.parts)]
        return [path.as_posix() for path in sorted(shown, key=lambda path: (len(path.parts), path))]
