"""Logs: how fast they are read, and how the time and memory of `rinr tasks from-logs` grow.

scripts/bench logs [--json] [--data FOLDER]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from figures import show

from rinr.lab.logs import write_logs
from rinr_core.conversations import Conversation
from tasks_harbor.logs import Skipped, read_logs

RUNS = 7
SIZES = (2_000, 20_000)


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


def write_copies(path: Path, real: Path, count: int) -> None:
    """The real conversations in turn. Each copy has a number of its own in its requests, so that none is a repeat."""
    originals = [c for c in read_logs([real], Skipped()) if any(message.role == "user" for message in c.messages)]
    with path.open("w") as file:
        for number, conversation in enumerate(islice(cycle(originals), count)):
            print(json.dumps({"messages": list(_as_openai(conversation, number))}), file=file)


def _as_openai(conversation: Conversation, number: int) -> Iterator[dict[str, Any]]:
    folder = f"{conversation.folder}/"
    for message in conversation.messages:
        if message.role == "tool":
            continue
        calls = [
            {
                "id": str(at),
                "function": {"name": call.tool, "arguments": json.dumps(call.arguments).replace(folder, "")},
            }
            for at, call in enumerate(message.calls)
        ]
        tag = f" (case {number})" if message.role == "user" and len(message.text) > 30 else ""
        yield {"role": message.role, "content": message.text + tag, "tool_calls": calls}
        for at, call in enumerate(message.calls):
            yield {"role": "tool", "tool_call_id": str(at), "content": call.result or ""}


def conversion(name: str, write: Callable[[Path, int], None], *options: str) -> dict[str, float]:
    """The whole command, in a process of its own, up to the packages on disk."""
    figures = {}
    for size in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            write(logs := Path(scratch, "logs.jsonl"), size)
            command = [Path(sys.executable).with_name("rinr"), "tasks", "from-logs", logs, "--out", f"{scratch}/out"]
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL).pid, 0)
            seconds = time.perf_counter() - start
            if status:
                sys.exit("rinr tasks from-logs failed")
            figures |= {
                f"{name}_{size}_seconds": seconds,
                f"{name}_{size}_peak_gb": usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20),
                f"{name}_{size}_input_mb": logs.stat().st_size / 2**20,
                f"{name}_{size}_tasks": len(list(Path(scratch).glob("out/*/task.toml"))),
            }
    small, large = (figures[f"{name}_{size}_seconds"] for size in SIZES)
    return figures | {f"{name}_growth": large / small}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data/logs", help="real logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_logs(generated := Path(scratch, "logs.jsonl"), conversations=SIZES[-1])
        figures = {"read_vs_json_generated": read_vs_json([generated])}
    if has_real := options.data.is_dir():
        figures |= {f"read_vs_json_{f.name}": read_vs_json([f]) for f in sorted(options.data.iterdir()) if f.is_dir()}
    else:
        print(f"{options.data} is absent, so only generated logs are measured.", file=sys.stderr)
    figures["read_vs_json"] = read_vs_json([options.data]) if has_real else figures["read_vs_json_generated"]
    figures |= conversion(
        "lab", lambda path, size: write_logs(path, conversations=size), "--set", "tools=[rinr.lab.tools]"
    )
    if has_real:
        figures |= conversion("copies", lambda path, size: write_copies(path, options.data, size))
    show(figures, options.json, digits=3)


if __name__ == "__main__":
    main()
