"""A tool with long results, and settings under which the third of them causes a compaction."""

from rinr_core.agent.history import ContextSettings
from rinr_core.agent.tools import FunctionTool
from rinr_core.records import Message

COMPACTING = ContextSettings(compact_after_chars=200)


def page(number: int) -> str:
    """Reads a page."""
    return f"Page {number}:{' assistant' * 90} End of page {number}"


TOOLS = {"page": FunctionTool(page)}


def reading(pages):
    """A worked solution."""
    said = [(("assistant", f"page({number})"), ("tool", page(number))) for number in range(pages)]
    turns = [turn for exchange in said for turn in exchange]
    return tuple(Message(role=role, text=text) for role, text in [*turns, ("assistant", "Done")])
