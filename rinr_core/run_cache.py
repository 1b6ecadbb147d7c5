"""trials.sqlite while a run writes to it, which it does several times for each request."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from rinr_core.trial_cache import TrialCache


class RunCache(TrialCache):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # A write then waits for no disk. It survives a kill, and a power cut loses the last ones but breaks nothing.
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        with suppress(sqlite3.OperationalError):  # someone is reading it
            self._db.execute("PRAGMA journal_mode = DELETE")  # one file again, which a read-only folder can hold
        super().close()
