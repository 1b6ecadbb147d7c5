"""How fast logs are read, as a share of the speed of only parsing their JSON with the standard library."""

import json
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from tasks_harbor.logs import Skipped, read_logs

RUNS = 7


def read_vs_json(paths: Sequence[Path]) -> float:
    """Bare parsing time over `read_logs` time, for log files or folders of them. 1 would be as fast as parsing."""
    files = [
        file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()
    ]
    by_line = {file: _is_json_lines(file) for file in files}

    def parse() -> None:
        for file in files:
            data = file.read_bytes()
            for record in data.split(b"\n") if by_line[file] else [data]:
                if record and not record.isspace():
                    json.loads(record)

    def read() -> None:
        deque(read_logs(paths, Skipped()), maxlen=0)

    # Taking turns, and the best of each, evens out whatever else the machine is doing.
    runs = [(_seconds(parse), _seconds(read)) for _ in range(RUNS)]
    return min(parsing for parsing, _ in runs) / min(reading for _, reading in runs)


def _is_json_lines(file: Path) -> bool:
    try:
        json.loads(file.read_bytes())
    except ValueError:
        return True
    return False


def _seconds(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start
