"""What the policy sees when an episode starts."""

from importlib.resources import files

from jinja2 import Template

from rinr_core.agent.tools import Tools
from rinr_core.harness import Harness
from rinr_core.records import Message

SYSTEM = Template(files("rinr_core.agent").joinpath("system.jinja").read_text(encoding="utf-8"), trim_blocks=True)


def opening(harness: Harness, tools: Tools, request: str, short_answer: bool = True) -> tuple[Message, ...]:
    skills = harness.skills_for(request)
    guidance = [skill.guidance for skill in skills if skill.guidance]
    system = SYSTEM.render(
        instructions=harness.instructions, tools=tools.values(), guidance=guidance, short_answer=short_answer
    ).strip()
    # Examples go in as real turns: a small model ignores the same text inside the system message.
    examples = [turn for skill in skills for example in skill.examples for turn in example]
    return (Message(role="system", text=system), *examples, Message(role="user", text=request))
