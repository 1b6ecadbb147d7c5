"""A harness: instructions, and skills that each apply to the requests in their scope."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from rinr_core.agent.history import ContextSettings
from rinr_core.files import clean_text, digest
from rinr_core.records import Message
from rinr_core.schema import Record

EXAMPLE_HEADING = "## Worked example"


@lru_cache(maxsize=2**14)
def terms_of(request: str) -> frozenset[str]:
    """The words of a request and its pairs of neighbouring words: all that a scope may look at."""
    words = re.findall(r"\w+", request.casefold())
    return frozenset([*words, *map(" ".join, pairwise(words))])


def _as_stored(text: str) -> str:
    """Text as it comes back from a file, so that a harness keeps its id."""
    return clean_text(text).strip()


def _as_term(text: str) -> str:
    words = re.findall(r"\w+", text.casefold())
    if not 1 <= len(words) <= 2:
        raise ValueError(f"a scope term is one or two words, not '{text}'")
    return " ".join(words)


Text = Annotated[str, AfterValidator(_as_stored)]
Term = Annotated[str, AfterValidator(_as_term)]
Example = tuple[Message, ...]


class Scope(Record):
    """Requests with any of `when` (all requests, if it is empty) and none of `unless`."""

    when: tuple[Term, ...] = ()
    unless: tuple[Term, ...] = ()

    def covers(self, request: str) -> bool:
        terms = terms_of(request)
        return (not self.when or not terms.isdisjoint(self.when)) and terms.isdisjoint(self.unless)


class Skill(Record):
    # The limits on name and description are those of the Agent Skills specification.
    name: str = Field(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$", max_length=64)
    description: Text = Field(min_length=1, max_length=1024)
    scope: Scope = Scope()
    guidance: Text = ""
    examples: tuple[Example, ...] = ()

    @field_validator("guidance")
    @classmethod
    def _holds_no_example(cls, guidance: str) -> str:
        if EXAMPLE_HEADING in guidance.split("\n"):
            raise ValueError(f"'{EXAMPLE_HEADING}' starts an example and cannot be part of the guidance")
        return guidance

    @field_validator("examples")
    @classmethod
    def _are_whole_exchanges(cls, examples: tuple[Example, ...]) -> tuple[Example, ...]:
        for example in examples:
            from_assistant = [message.role == "assistant" for message in example]
            if not example or example[0].role != "user" or from_assistant != [False, True] * (len(example) // 2):
                raise ValueError("an example starts with the user, alternates with the assistant and ends with it")
        return tuple(tuple(Message(role=m.role, text=_as_stored(m.text)) for m in example) for example in examples)


class Harness(Record):
    instructions: Text = "You are a careful assistant."
    skills: tuple[Skill, ...] = ()
    context: ContextSettings = Field(ContextSettings(), exclude_if=lambda context: context == ContextSettings())

    @field_validator("skills")
    @classmethod
    def _in_prompt_order(cls, skills: tuple[Skill, ...]) -> tuple[Skill, ...]:
        if len({skill.name for skill in skills}) < len(skills):
            raise ValueError("two skills have the same name")
        # General skills come first: more prompts share that prefix, and the specific examples stand by the request.
        return tuple(sorted(skills, key=lambda skill: (bool(skill.scope.when), skill.name)))

    @property
    def id(self) -> str:
        return digest(self)

    def skills_for(self, request: str) -> tuple[Skill, ...]:
        return tuple(skill for skill in self.skills if skill.scope.covers(request))

    def quoted_requests(self) -> list[str]:
        return [example[0].text for skill in self.skills for example in skill.examples]
