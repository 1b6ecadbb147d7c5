"""Between the plain text in which every call is stored, and the calls by parameter name that native models make."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, count
from textwrap import indent

from rinr_core.agent.calls import Action, WrittenCall, format_call, parse_call, text_before_call
from rinr_core.agent.tools import ToolError, Tools


def as_actions(prose: str, calls: Sequence[WrittenCall], tools: Tools) -> tuple[Action, ...]:
    """A plain reply makes one call, so several are stored as if they had been made one after another."""
    if parse_call(prose, tools):
        prose = indent(prose, "> ")  # or it would read back as the call
    leads = [prose, *[""] * (len(calls) - 1)]
    return tuple(Action(f"{lead}\n{_plain(c, tools)}".strip(), c) for lead, c in zip(leads, calls, strict=False))


def as_named_call(text: str, tools: Tools) -> tuple[str, WrittenCall] | None:
    """The prose and the call of a stored reply, with its arguments named and typed as far as its tool accepts them."""
    if not (call := parse_call(text, tools)):
        return None
    tool = tools.get(call.tool)
    names = chain(tool.parameters["properties"] if tool else (), (f"argument_{n}" for n in count(1)))
    named = dict(zip(names, call.positional, strict=False)) | call.named
    if tool:
        with suppress(ToolError):
            named = tool.bind(call.positional, call.named).arguments
    return text_before_call(text, tools).strip(), WrittenCall(call.tool, [], named)


def _plain(call: WrittenCall, tools: Tools) -> str:
    if tool := tools.get(call.tool):
        with suppress(ToolError):
            return tool.written(tool.bind(call.positional, call.named))
    return format_call(*call)
