"""Variants with no model: swap a task's values for others, or hide one behind the task that yields it.

A task can be varied only if its answer follows from its calls:
- its reference is the last result, and its rubric is the one that goes with those calls,
- each argument either stands once in the request or is one earlier result, and each result leads to the last, and
- all train tasks in the same words take the same steps, and a value is changed only where they differ in it. That
  tells a slot from a coincidence, and from a value that the rest of the request describes.
"""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from rinr_core.agent.tools import Tools
from rinr_core.records import Task
from rl.curriculum.drafts import Draft, Step, leads_to_last
from rubrics.verifier.answers import places_of
from tasks_harbor.vetting import is_quick
from tasks_harbor.worked import worked_task

UNKNOWN = "X"
AFTER_A_TASK = "Let X be the answer to this: {first}\nThen answer this: {then}"
AFTER_A_STEP = "Let X be what {tool} gives for {values}. {then}"
SHARED_VALUES = 0.2  # parameters of one name take the same kind of value if they share this much of what they took

Span = tuple[int, int]


@dataclass(frozen=True)
class Recipe:
    task: Task
    steps: tuple[Step, ...]
    results: tuple[str, ...]
    places: Mapping[str, Span]  # of each given value, in the request's order

    def worded(self, changes: Mapping[str, Any]) -> str:
        text = self.task.instruction
        for value, (start, end) in reversed(list(self.places.items())):
            if value in changes:
                text = f"{text[:start]}{changes[value]}{text[end:]}"
        return text

    def steps_with(self, changes: Mapping[str, Any]) -> tuple[Step, ...]:
        return tuple(
            step._replace(given={name: changes.get(str(value), value) for name, value in step.given.items()})
            for step in self.steps
        )

    def uses(self, value: str) -> list[tuple[str, str]]:
        """The tools and parameters that take a given value."""
        return [(step.tool, name) for step in self.steps for name, given in step.given.items() if str(given) == value]


def recipe_of(task: Task, tools: Tools) -> Recipe | None:
    results = [turn.text for turn in task.solution if turn.role == "tool"]
    if not (is_quick(task) and 0 < len(task.method) == len(results) and all(c.tool in tools for c in task.method)):
        return None
    rebuilt = worked_task(task.instruction, task.method, results, tools)
    if not rebuilt or (rebuilt.reference, _demands(rebuilt)) != (task.reference, _demands(task)):
        return None
    steps, places = [], {}
    for at, call in enumerate(task.method):
        given, taken = {}, {}
        for name, value in call.arguments.items():
            spans = places_of(str(value), task.instruction)
            sources = [source for source in range(at) if results[source] == str(value)]
            if len(spans) + len(sources) != 1:
                return None
            if spans:
                given[name], places[str(value)] = value, spans[0]
            else:
                taken[name] = sources[0]
        steps.append(Step(call.tool, given, taken))
    overlap = any(one[0] <= other[0] < one[1] for one, other in permutations(places.values(), 2))
    in_order = dict(sorted(places.items(), key=lambda place: place[1]))
    return Recipe(task, tuple(steps), tuple(results), in_order) if leads_to_last(steps) and not overlap else None


def _demands(task: Task) -> list[object]:
    return [(criterion.check, criterion.settings, criterion.outcome, criterion.gate) for criterion in task.rubric]


class Cookbook:
    """The recipes of some train tasks, in their order."""

    def __init__(self, tasks: Sequence[Task], tools: Tools) -> None:
        self.recipes = {task.id: recipe for task in tasks if (recipe := recipe_of(task, tools))}
        self._slots = _slots(self.recipes.values())
        self._values = _values(self.recipes.values())

    def values_for(self, tool: str, parameter: str) -> list[Any]:
        return list(self._values[tool, parameter].values())

    def swaps(self, draws: random.Random) -> Iterator[Draft]:
        for recipe in self.recipes.values():
            changes: dict[str, Any] = {}
            for value in self._slots[recipe.task.id]:
                first, *others = (self._values[use] for use in recipe.uses(value))
                taken = {*recipe.places, *map(str, changes.values())}
                if fitting := [new for new in first if new not in taken and all(new in other for other in others)]:
                    changes[value] = first[draws.choice(fitting)]
            if changes and _ranks(recipe.steps_with(changes)) == _ranks(recipe.steps):
                yield Draft("swapped", recipe.worded(changes), recipe.steps_with(changes), (recipe.task,))

    def chains(self, draws: random.Random) -> Iterator[Draft]:
        """The hidden value stays what it was, so the second task asks what it asked before."""
        plain = [recipe for recipe in self.recipes.values() if not places_of(UNKNOWN, recipe.task.instruction)]
        yielding = defaultdict(list)
        for recipe in plain:
            for length in {1, len(recipe.steps)}:  # its first step alone, or all of it
                if not places_of(result := recipe.results[length - 1], recipe.task.instruction):
                    yielding[result].append((recipe, length))
        for then in plain:
            sources = [(value, *source) for value in self._slots[then.task.id] for source in yielding[value]]
            if sources := [source for source in sources if source[1] is not then]:
                yield _chained(then, *draws.choice(sources))


def _ranks(steps: Sequence[Step]) -> list[int]:
    """Of the given numbers. "The difference of 7 and 3" is minus(7, 3) only while the first is the larger."""
    numbers = [value for step in steps for value in step.given.values() if isinstance(value, int | float)]
    return [sorted(numbers).index(number) for number in numbers]


def _chained(then: Recipe, value: str, first: Recipe, length: int) -> Draft:
    steps, asked = list(first.steps[:length]), then.worded({value: UNKNOWN})
    for step in then.steps:
        hidden = {name: length - 1 for name, given in step.given.items() if str(given) == value}
        given = {name: given for name, given in step.given.items() if name not in hidden}
        steps.append(Step(step.tool, given, hidden | {name: at + length for name, at in step.taken.items()}))
    if length == len(first.steps):
        instruction = AFTER_A_TASK.format(first=first.task.instruction, then=asked)
    else:
        values = " and ".join(f"{name} {given}" for name, given in steps[0].given.items()) or "no input"
        instruction = AFTER_A_STEP.format(tool=steps[0].tool, values=values, then=asked)
    return Draft("chained", instruction, tuple(steps), (then.task, first.task))


def _slots(recipes: Iterable[Recipe]) -> dict[str, list[str]]:
    """For each task, the values that may be changed."""
    alike, slots = defaultdict(list), {}
    for recipe in recipes:
        alike[recipe.worded(dict.fromkeys(recipe.places, "<>"))].append(recipe)
    for group in alike.values():
        methods = [recipe.steps_with({value: at for at, value in enumerate(recipe.places)}) for recipe in group]
        agreed = all(method == methods[0] for method in methods)
        varies = [len(set(values)) > 1 for values in zip(*(recipe.places for recipe in group), strict=False)]
        for recipe in group:
            slots[recipe.task.id] = [value for at, value in enumerate(recipe.places) if agreed and varies[at]]
    return slots


def _values(recipes: Iterable[Recipe]) -> dict[tuple[str, str], dict[str, Any]]:
    """For each tool and parameter, the values that it or its like took, by their text."""
    took: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for call in (call for recipe in recipes for call in recipe.task.method):
        for name, value in call.arguments.items():
            took[call.tool, name][str(value)] = value
    return {
        (tool, name): {
            text: value
            for (_, other_name), others in took.items()
            if other_name == name and len(own.keys() & others.keys()) >= SHARED_VALUES * len(own)
            for text, value in others.items()
        }
        for (tool, name), own in took.items()
    }
