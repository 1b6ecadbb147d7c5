"""The four edits that a reflector may propose, and the bounds that they must keep."""

from typing import Annotated, Literal

from pydantic import Field

from rinr_core.harness import Harness, Skill, Text
from rinr_core.schema import Record

MAX_INSTRUCTION_CHARS = 2_000
MAX_SKILL_CHARS = 6_000
MAX_EXAMPLES = 8


class InvalidEdit(Exception):
    """Why an edit does not fit its parent or the bounds."""


class AddSkill(Record):
    kind: Literal["add skill"] = "add skill"
    skill: Skill


class ChangeSkill(Record):
    kind: Literal["change skill"] = "change skill"
    skill: Skill


class DeleteSkill(Record):
    kind: Literal["delete skill"] = "delete skill"
    name: str


class ChangeInstructions(Record):
    kind: Literal["change instructions"] = "change instructions"
    instructions: Text


Edit = Annotated[AddSkill | ChangeSkill | DeleteSkill | ChangeInstructions, Field(discriminator="kind")]


def skill_name(edit: Edit) -> str | None:
    if isinstance(edit, ChangeInstructions):
        return None
    return edit.name if isinstance(edit, DeleteSkill) else edit.skill.name


def skill_chars(skill: Skill) -> int:
    return len(skill.guidance) + sum(len(turn.text) for example in skill.examples for turn in example)


def applied(edit: Edit, parent: Harness) -> Harness:
    instructions, skills = parent.instructions, {skill.name: skill for skill in parent.skills}
    if isinstance(edit, ChangeInstructions):
        if len(instructions := edit.instructions) > max(MAX_INSTRUCTION_CHARS, len(parent.instructions)):
            raise InvalidEdit(f"the instructions would be longer than {MAX_INSTRUCTION_CHARS} characters")
    else:
        existed = skills.pop(name := skill_name(edit) or "", None) is not None
        if existed == isinstance(edit, AddSkill):
            raise InvalidEdit(f"there is {'already a' if existed else 'no'} skill named {name}")
        if not isinstance(edit, DeleteSkill):
            if len(edit.skill.examples) > MAX_EXAMPLES or skill_chars(edit.skill) > MAX_SKILL_CHARS:
                raise InvalidEdit(f"a skill holds at most {MAX_EXAMPLES} examples and {MAX_SKILL_CHARS} characters")
            skills[name] = edit.skill
    candidate = Harness(instructions=instructions, skills=tuple(skills.values()), context=parent.context)
    if candidate == parent:
        raise InvalidEdit("it changes nothing")
    return candidate
