"""From the difficulty of a few tasks to how often each task is drawn. A weight of 1 is what it gets with no curriculum.

Mixed tasks take the place of routine ones, within three limits:
- Unsolved tasks keep their own share, up to a cap above the one at which the stall watch speaks. So a stall is
  neither hidden by the mixed tasks nor made up by retiring the routine ones.
- No task is drawn more than about MOST_WEIGHT times as often, so training never shrinks to a handful.
- Every kind of task keeps some of its share. Without its routine labels a classifier would be taught to give the
  others only, and the watch, which compares answers with those that were due, would not see that collapse.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from statistics import fmean
from typing import get_args

from rinr_core.records import Task
from rl.curriculum.records import Difficulty

MOST_UNSOLVED_SHARE = 0.2
MOST_WEIGHT = 3.0
LEAST_MEAN_WEIGHT = 1 / 3  # of a kind
PRIOR_TASKS = 2  # a kind is judged as if this many average tasks had been measured with it

DIFFICULTIES: tuple[Difficulty, ...] = get_args(Difficulty)
Chances = Mapping[Difficulty, float]


def chances(tasks: Sequence[Task], measured: Mapping[str, Difficulty], retired: Set[str]) -> dict[str, Chances]:
    """How likely each difficulty is for each task. One that was not measured is judged by its kind."""
    overall = Counter(measured.values())
    known: dict[str, Difficulty] = {**dict.fromkeys(retired, "routine"), **measured}
    found: dict[str, Chances] = {}
    for kind in _kinds(tasks):
        seen = Counter(measured[task.id] for task in kind if task.id in measured)
        likely = {
            d: (seen[d] + PRIOR_TASKS * overall[d] / len(measured)) / (seen.total() + PRIOR_TASKS) for d in DIFFICULTIES
        }
        for task in kind:
            found[task.id] = {d: float(d == known[task.id]) for d in DIFFICULTIES} if task.id in known else likely
    return found


def weights(tasks: Sequence[Task], measured: Mapping[str, Difficulty], retired: Set[str]) -> dict[str, float]:
    likely = chances(tasks, measured, retired)
    has = {d: fmean(chance[d] for chance in likely.values()) for d in DIFFICULTIES}
    routine_room = min(has["routine"], (MOST_WEIGHT - 1) * has["mixed"])
    unsolved_room = min(max(0, has["unsolved"] - MOST_UNSOLVED_SHARE), (MOST_WEIGHT - 1) * has["mixed"] - routine_room)
    gains = {"mixed": routine_room + unsolved_room, "routine": -routine_room, "unsolved": -unsolved_room}
    found = {
        task: sum(chance[d] * (1 + gains[d] / has[d]) for d in DIFFICULTIES if chance[d])
        for task, chance in likely.items()
    }
    for kind in _kinds(tasks):
        routine = [task.id for task in kind if task.id in retired]
        unmeasured = [task.id for task in kind if task.id not in retired and task.id not in measured]
        due = max(sum(found[task.id] for task in kind), LEAST_MEAN_WEIGHT * len(kind))
        found |= dict.fromkeys(routine, 0.0)
        lacking = due - sum(found[task.id] for task in kind)
        # Retired tasks fill in only where there are too few others like them.
        stand_ins = unmeasured if len(unmeasured) >= lacking else unmeasured + routine
        found |= {task: found[task] + lacking / len(stand_ins) for task in stand_ins}
    return found


def draw(tasks: Sequence[Task], weight: Mapping[str, float], count: int, seed: int) -> list[Task]:
    """Systematic sampling: each task and each kind comes as often as its weight says, rounded up or down."""
    draws, total = random.Random(seed), sum(weight.values())
    drawn: list[Task] = []
    reached = draws.random()
    for task in (task for kind in _kinds(tasks) for task in draws.sample(kind, len(kind))):
        reached += count * weight[task.id] / total
        drawn += [task] * (math.floor(reached) - len(drawn))
    return drawn


def _kinds(tasks: Sequence[Task]) -> list[list[Task]]:
    """By family and, where the answer is one of a few options, by answer."""
    kinds = defaultdict(list)
    for task in tasks:
        kinds[task.family, task.reference if is_choice(task) else None].append(task)
    return list(kinds.values())


def is_choice(task: Task) -> bool:
    return any(criterion.check == "choice" for criterion in task.rubric)
