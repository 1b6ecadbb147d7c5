"""What the policy sees when an episode starts."""

from functools import lru_cache
from importlib.resources import files

from jinja2 import Template

from rinr_core.agent.tools import Tools
from rinr_core.harness import Harness
from rinr_core.records import Message

SYSTEM = Template(files("rinr_core.agent").joinpath("system.jinja").read_text(encoding="utf-8"), trim_blocks=True)


def opening(harness: Harness, tools: Tools, request: str, short_answer: bool = True) -> tuple[Message, ...]:
    skills = harness.skills_for(request)
    guidance = tuple((skill.guidance, bool(skill.files)) for skill in skills if skill.guidance)
    system = _system(harness.instructions, call_instructions(tools), guidance, short_answer)
    # Examples go in as real turns: a small model ignores the same text inside the system message.
    examples = [turn for skill in skills for example in skill.examples for turn in example]
    return (system, *examples, Message(role="user", text=request))


@lru_cache(maxsize=1024)  # the search asks for it for every task and candidate
def _system(instructions: str, how_to_call: str, guidance: tuple[tuple[str, bool], ...], short_answer: bool) -> Message:
    text = SYSTEM.render(
        instructions=instructions, how_to_call=how_to_call, guidance=guidance, short_answer=short_answer
    )
    return Message(role="system", text=text.strip())


def call_instructions(tools: Tools) -> str:
    """The part of the system message that a model with its own way to call tools does not see."""
    lines = ["To use a tool, reply with the call alone. Tools:", *(tool.usage for tool in tools.values())]
    return "\n".join(lines) if tools else ""
