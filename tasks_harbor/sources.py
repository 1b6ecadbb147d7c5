"""Tasks from whatever a path holds: logs, task packages or a table."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rinr_core.agent.loop import Limits
from rinr_core.agent.tools import Tools
from rinr_core.errors import BadInput
from rinr_core.records import Task
from rinr_core.schema import Record
from tasks_harbor import from_logs, from_table
from tasks_harbor.columns import Columns
from tasks_harbor.episodes import episodes_of
from tasks_harbor.logs import reader_for
from tasks_harbor.packages import read_package


class TaskSettings(Columns):
    path: str | None = None


class Intake(Record):
    """What was read, and what became of it."""

    read: dict[str, int]
    tasks: int
    dropped: dict[str, int]
    columns: str | None = None


@dataclass(frozen=True)
class TaskSet:
    tasks: list[Task]
    intake: Intake


def load_tasks(path: Path, columns: Columns, tools: Tools, limits: Limits) -> TaskSet:
    if not path.exists():
        raise BadInput(f"{path} does not exist.")
    files = sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]
    layout = None
    if packages := sorted(path.glob("*/task.toml")):
        tasks, dropped = [read_package(file.parent) for file in packages], Counter[str]()
        read = {"packages": len(tasks)}
    elif logs := [(file, reader) for file in files if (reader := reader_for(file))]:
        conversations = [conversation for file, reader in logs for conversation in reader.read(file)]
        episodes = [episode for conversation in conversations for episode in episodes_of(conversation)]
        tasks, dropped = from_logs.tasks_from(episodes, tools, limits)
        read = {"conversations": len(conversations), "episodes": len(episodes)}
    elif path.is_file():
        tasks, dropped, layout = from_table.tasks_from(path, columns)
        read = {"rows": len(tasks) + dropped.total()}
    else:
        raise BadInput(
            f"{path} holds no task packages and no logs in OpenAI message format. For a table, name its file."
        )

    if not tasks:
        reasons = "; ".join(f"{reason}: {count}" for reason, count in dropped.most_common())
        raise BadInput(f"{path} gives no task with a reference that can be checked ({reasons or 'it is empty'}).")
    distinct: dict[str, Task] = {}
    for task in tasks:
        if first := distinct.get(task.id):
            dropped["a repeat of another task"] += 1
            task = first.model_copy(update={"links": tuple(dict.fromkeys(first.links + task.links))})
        distinct[task.id] = task
    intake = Intake(
        read=read, tasks=len(distinct), dropped=dict(dropped.most_common()), columns=str(layout) if layout else None
    )
    return TaskSet(list(distinct.values()), intake)
