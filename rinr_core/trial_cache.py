"""trials.sqlite: trajectories and grades under the hash of all that shaped them, and what the run has spent."""

import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

from rinr_core.schema import R, Record


class TrialCache:
    def __init__(self, path: Path | str = ":memory:") -> None:
        self._db = sqlite3.connect(path)
        self._db.execute("CREATE TABLE IF NOT EXISTS records (kind TEXT, key TEXT, json TEXT, PRIMARY KEY (kind, key))")

    def get(self, kind: type[R], key: str) -> R | None:
        row = self._db.execute("SELECT json FROM records WHERE kind = ? AND key = ?", (kind.__name__, key)).fetchone()
        return kind.model_validate_json(row[0]) if row else None

    def all(self, kind: type[R]) -> Iterator[tuple[str, R]]:
        rows = self._db.execute("SELECT key, json FROM records WHERE kind = ? ORDER BY key", (kind.__name__,))
        return ((key, kind.model_validate_json(text)) for key, text in rows)

    def put(self, records: Mapping[str, Record]) -> None:
        rows = [(type(record).__name__, key, record.model_dump_json()) for key, record in records.items()]
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._db.close()
