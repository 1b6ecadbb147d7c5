"""What an edit may not do: outgrow its limits, hold a secret, or learn a task by heart."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from harness_evolution.edits import AddSkill, ChangeInstructions, ChangeSkill, Edit, InvalidEdit, applied
from harness_evolution.records import Proposal
from harness_evolution.reflector import Demonstration, Observation
from rinr_core.harness import Example, Harness, Skill
from rinr_core.records import Task
from rinr_core.redaction import PLACEHOLDER, RedactionSettings, Redactor, each_text
from rinr_core.values import WORD, values_in
from rubrics.verifier.answers import places_of

MAX_INSTRUCTION_CHARS = 2_000
MAX_SKILL_CHARS = 6_000
MAX_EXAMPLES = 8
PROMPTS_MEASURED = 400
# What this many train tasks and this share of them hold, such as a class or a unit, belongs to no one task.
COMMON_TASKS, COMMON_SHARE = 4, 0.05
SHORTEST_ANSWER, QUOTED_WORDS = 4, 8
FREE_TEXT = {"reason", "shows", "instructions", "description", "guidance", "examples"}


def estimated_tokens(text: str) -> int:
    """For a model whose tokenizer is not at hand. English takes about four bytes a token, and data fewer."""
    return -(-len(text.encode()) // 3)


def prompt_text(skill: Skill) -> str:
    return "\n".join([skill.guidance, *map(_text_of, skill.examples)]).strip()


@dataclass
class Bounds:
    train: Sequence[Task]
    demonstrations: Sequence[Demonstration]
    tools: Sequence[str]
    most_tokens: int
    count_tokens: Callable[[str], int] = estimated_tokens
    redaction: RedactionSettings = field(default_factory=RedactionSettings)

    def candidate(self, edit: Edit, parent: Harness, observed: Sequence[Observation] = ()) -> Harness:
        """The parent with the edit. Raises InvalidEdit, in words that the reflector may read."""
        candidate = applied(edit, parent)
        self._check_size(edit, parent, candidate)
        inherited = "\n".join([parent.instructions, *(text for skill in parent.skills for text in _texts(skill))])
        # An example that is a train task makes that task a demonstration, so it may hold the task's values.
        skill = edit.skill if isinstance(edit, AddSkill | ChangeSkill) else None
        released = [_text_of(e) for e in (skill.examples if skill else ()) if e[0].text in self._requests]
        texts = _texts(skill) if skill else [edit.instructions] if isinstance(edit, ChangeInstructions) else []
        self._check_secrets(_new_lines(texts, inherited))
        public = "\n".join([inherited, *released, *self.tools, *(_text_of(d.example) for d in self.demonstrations)])
        if re.search(PLACEHOLDER, written := _new_lines(texts, public)):
            raise InvalidEdit("it holds a placeholder for private text, which the agent could not use")
        if value := next(self._private_values(written, skill.scope.when if skill else (), public, observed), None):
            raise InvalidEdit(f"'{value}' comes from a single task; say what holds for all tasks of its kind")
        return candidate

    def redacted(self, proposal: Proposal, and_its_edit: bool) -> Proposal:
        """A proposal is stored and shown even if it is refused, but its secret must not be."""
        redactor, data = Redactor(self.redaction), proposal.model_dump(mode="json")
        edit = [data["edit"], data["edit"].get("skill", {})] if and_its_edit else []
        for part in (data, *data["cited"], *edit):
            part |= {key: each_text(part[key], redactor) for key in part.keys() & FREE_TEXT}
        return Proposal.model_validate(data)

    def _check_size(self, edit: Edit, parent: Harness, candidate: Harness) -> None:
        """What a user's harness already exceeds may stay as large."""
        if len(candidate.instructions) > max(MAX_INSTRUCTION_CHARS, len(parent.instructions)):
            raise InvalidEdit(f"the instructions would be longer than {MAX_INSTRUCTION_CHARS} characters")
        if isinstance(edit, AddSkill | ChangeSkill):
            before = [skill for skill in parent.skills if skill.name == edit.skill.name]
            examples = max([MAX_EXAMPLES, *(len(skill.examples) for skill in before)])
            chars = max([MAX_SKILL_CHARS, *(len(prompt_text(skill)) for skill in before)])
            if len(edit.skill.examples) > examples or len(prompt_text(edit.skill)) > chars:
                raise InvalidEdit(f"a skill holds at most {examples} examples and {chars} characters")
        if (tokens := self._most_in_a_prompt(candidate)) > self.most_tokens and tokens > self._most_in_a_prompt(parent):
            raise InvalidEdit(f"the harness would put {tokens} tokens in a prompt; its budget is {self.most_tokens}")

    def _most_in_a_prompt(self, harness: Harness) -> int:
        sizes = {skill.name: self.count_tokens(prompt_text(skill)) for skill in harness.skills}
        if (instructions := self.count_tokens(harness.instructions)) + sum(sizes.values()) <= self.most_tokens:
            return instructions + sum(sizes.values())  # a bound that needs no routing
        used = (harness.skills_for(task.request) for task in self.train[:PROMPTS_MEASURED])
        return instructions + max((sum(sizes[skill.name] for skill in skills) for skills in used), default=0)

    def _check_secrets(self, text: str) -> None:
        (redactor := Redactor(self.redaction))(text)
        if redactor.counts:
            raise InvalidEdit("it holds a key, a password or other private text")

    def _private_values(
        self, text: str, terms: Sequence[str], public: str, observed: Sequence[Observation]
    ) -> Iterator[str]:
        shown = (" ".join([seen.request, *(t.text for t in seen.turns if t.role == "tool")]) for seen in observed)
        seen_values = Counter(value for said in shown for value in values_in(said))
        # Tools say some things to every task, such as the name of an error.
        usual = {
            value for value, count in seen_values.items() if count >= max(COMMON_TASKS, COMMON_SHARE * len(observed))
        }
        # A scope's terms are in lower case, which hides the shape of a name such as EcoRI.
        in_scope = {value for value in seen_values if any(value.casefold() in term.split() for term in terms)}
        watched = {seen.task for seen in observed}
        answers = {task.reference for task in self.train if task.id in watched and task.reference}
        named = {answer for answer in answers if len(answer) >= SHORTEST_ANSWER and places_of(answer, text)}
        for value in sorted((values_in(text) | in_scope | named) - usual):
            holders = sum(value.casefold() in said and bool(places_of(value, said)) for said in self._task_texts)
            is_a_tasks = (holders or value in seen_values or value in named) and self._is_rare(holders)
            if is_a_tasks and not places_of(value, _plain_numbers(public)):
                yield value
        phrases, allowed = _phrases(text), _phrases(public)
        for phrase in sorted({p for seen in observed if phrases for p in _phrases(seen.request) & phrases} - allowed):
            if self._is_rare(sum(phrase in said for said in self._task_words)):
                yield phrase

    def _is_rare(self, holders: int) -> bool:
        return holders < max(COMMON_TASKS, COMMON_SHARE * len(self.train))

    @cached_property
    def _requests(self) -> set[str]:
        return {task.request.strip() for task in self.train}

    @cached_property
    def _task_words(self) -> list[str]:
        return list(map(_spaced, self._task_texts))

    @cached_property
    def _task_texts(self) -> list[str]:
        texts = (f"{task.request}\n{task.reference or ''}\n{_text_of(task.solution)}" for task in self.train)
        return [_plain_numbers(text).casefold() for text in texts]


def _text_of(example: Example) -> str:
    return "\n".join(turn.text for turn in example)


def _texts(skill: Skill) -> list[str]:
    return [skill.name, skill.description, skill.guidance, *map(_text_of, skill.examples)]


def _new_lines(texts: Sequence[str], known: str) -> str:
    old = set(map(str.strip, known.split("\n")))
    return "\n".join(line for text in texts for line in text.split("\n") if line.strip() not in old)


def _plain_numbers(text: str) -> str:
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)


def _spaced(text: str) -> str:
    return " ".join(WORD.findall(text.casefold()))


def _phrases(text: str) -> set[str]:
    words = _spaced(text).split()
    return {" ".join(words[at : at + QUOTED_WORDS]) for at in range(len(words) - QUOTED_WORDS + 1)}
