"""Log readers, one module a format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from rinr_core.records import Conversation
from tasks_harbor.logs import openai_chat


class LogReader(Protocol):
    def recognises(self, path: Path) -> bool: ...

    def read(self, path: Path) -> Iterator[Conversation]: ...


READERS: tuple[LogReader, ...] = (openai_chat,)


def reader_for(path: Path) -> LogReader | None:
    return next((reader for reader in READERS if reader.recognises(path)), None)
