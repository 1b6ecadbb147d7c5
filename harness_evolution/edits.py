"""The edits that a reflector may propose. None of them can reach a tool, a grader or a budget."""

from typing import Annotated, Literal

from pydantic import Field

from rinr_core.agent.history import ContextSettings
from rinr_core.harness import Harness, Skill, Text
from rinr_core.schema import Record

EditKind = Literal["add skill", "change skill", "delete skill", "change instructions", "change context"]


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


class ChangeContext(Record):
    kind: Literal["change context"] = "change context"
    context: ContextSettings


Edit = Annotated[AddSkill | ChangeSkill | DeleteSkill | ChangeInstructions | ChangeContext, Field(discriminator="kind")]


def skill_name(edit: Edit) -> str | None:
    if isinstance(edit, AddSkill | ChangeSkill):
        return edit.skill.name
    return edit.name if isinstance(edit, DeleteSkill) else None


def target(edit: Edit) -> str:
    """The part of a harness that an edit replaces."""
    return skill_name(edit) or edit.kind


def title(edit: Edit) -> str:
    return f"{edit.kind} {skill_name(edit) or ''}".strip()


def applied(edit: Edit, parent: Harness) -> Harness:
    instructions, context, skills = parent.instructions, parent.context, {skill.name: skill for skill in parent.skills}
    if isinstance(edit, ChangeInstructions):
        instructions = edit.instructions
    elif isinstance(edit, ChangeContext):
        context = edit.context
    else:
        existed = skills.pop(name := target(edit), None) is not None
        if existed == isinstance(edit, AddSkill):
            raise InvalidEdit(f"there is {'already a' if existed else 'no'} skill named {name}")
        if not isinstance(edit, DeleteSkill):
            skills[name] = edit.skill
    candidate = Harness(instructions=instructions, skills=tuple(skills.values()), context=context)
    if candidate == parent:
        raise InvalidEdit("it changes nothing")
    return candidate
