"""Taking a task's answer, and any value, out of text that another role will read."""

from rinr_core.records import Task
from rinr_core.values import WORD, values_in
from rubrics.verifier.answers import places_of

MASK = "[value]"


def without_reference(text: str, task: Task) -> str:
    for start, end in reversed(places_of(task.reference or "", text)):
        text = text[:start] + MASK + text[end:]
    return text


def masked(text: str, task: Task) -> str:
    return WORD.sub(lambda word: MASK if values_in(word[0]) else word[0], without_reference(text, task))


def criterion_names(task: Task) -> dict[str, str]:
    """A criterion may be named after what it expects, as in "says 42". "step 1" stays, even if the answer is 1."""
    shown: dict[str, str] = {}
    for number, criterion in enumerate(task.rubric, 1):
        label, colon, rest = criterion.name.partition(": ") if criterion.name.startswith("step ") else ("", "", "")
        name = label + colon + without_reference(rest, task) if colon else without_reference(criterion.name, task)
        shown[criterion.name] = f"{name} ({number})" if name in shown.values() else name
    return shown
