"""events.jsonl: an append-only list of finished steps. Resuming a run is replaying it."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from rinr_core.files import json_lines
from rinr_core.schema import R, Record


class Journal:
    def __init__(self, path: Path, listener: Callable[[Record], None] = lambda _: None) -> None:
        self._path = path
        self._listener = listener
        with path.open("a+b") as file:
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)  # a kill can leave half a line
        self._events = {event["key"]: event for _, event in json_lines(path)}

    def all(self, kind: type[R], prefix: str = "") -> list[R]:
        """Those of one kind whose key starts with `prefix`, oldest first."""
        events = (event for key, event in self._events.items() if key.startswith(prefix))
        return [kind.model_validate(event["data"]) for event in events if event["kind"] == kind.__name__]

    def once(self, key: str, kind: type[R], step: Callable[[], R]) -> R:
        """The recorded result of a step, which is run only if there is none."""
        if key not in self._events:
            record = step()
            event = {"key": key, "kind": kind.__name__, "data": record.model_dump(mode="json")}
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(event) + "\n")
                file.flush()
                os.fsync(file.fileno())
            self._events[key] = event
            self._listener(record)
        return kind.model_validate(self._events[key]["data"])
