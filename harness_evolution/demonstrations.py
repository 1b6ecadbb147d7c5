"""Release a few train tasks with their solutions."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from harness_evolution.privacy import criterion_names
from harness_evolution.reflector import Demonstration
from rinr_core.records import Message, Task
from rinr_core.rotation import in_turn
from tasks_harbor.splits import Group

MAX_SHARE_OF_TRAIN = 0.15


def release(train: Sequence[Group], count: int, seed: int) -> list[Demonstration]:
    """Take from each family in turn, among its shorter tasks: an example is paid for in every prompt."""
    families = defaultdict(list)
    for task, *_ in train:
        if task.solution:
            families[task.family].append(task)
    draws = random.Random(seed)
    shorter = [sorted(tasks, key=_length)[: (len(tasks) + 1) // 2] for _, tasks in sorted(families.items())]
    mixed = in_turn(draws.sample(tasks, len(tasks)) for tasks in shorter)
    return [
        Demonstration(
            example=(Message(role="user", text=task.request), *task.solution),
            criteria=tuple(criterion_names(task).values()),
        )
        for task in islice(mixed, min(count, int(len(train) * MAX_SHARE_OF_TRAIN)))
    ]


def _length(task: Task) -> int:
    return len(task.instruction) + sum(len(turn.text) for turn in task.solution)
