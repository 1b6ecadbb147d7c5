"""A trajectory in Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from rinr_core.agent.calls import parse_call
from rinr_core.records import Message, Trajectory


def as_atif(opening: Sequence[Message], trajectory: Trajectory, model: str, extra: Mapping[str, Any]) -> dict[str, Any]:
    """A skill's worked examples are context that the model was shown, so they are marked as copied."""
    steps: list[dict[str, Any]] = []
    made = list(trajectory.calls)
    for at, message in enumerate([*opening, *trajectory.messages]):
        if message.role != "tool" or not steps:
            copied = {"is_copied_context": True} if message.role != "system" and at < len(opening) - 1 else {}
            source = {"assistant": "agent", "tool": "system"}.get(message.role, message.role)
            steps.append({"step_id": len(steps) + 1, "source": source, "message": message.text, **copied})
            continue
        written, call_id = parse_call(steps[-1]["message"]), f"call-{len(steps)}"
        tool, arguments = (written.tool, {"positional": written.positional, **written.named}) if written else ("", {})
        if made and at >= len(opening) and not message.text.startswith("Error: "):
            call = made.pop(0)
            tool, arguments = call.tool, call.arguments
        steps[-1]["tool_calls"] = [{"tool_call_id": call_id, "function_name": tool, "arguments": arguments}]
        steps[-1]["observation"] = {"results": [{"source_call_id": call_id, "content": message.text}]}
    return {
        "schema_version": "ATIF-v1.8",
        "agent": {"name": "rinr", "version": _version(), "model_name": model},
        "steps": steps,
        "final_metrics": {"total_completion_tokens": trajectory.generated, "total_steps": len(steps)},
        "extra": {"stop": trajectory.stop, **extra},
    }


@cache
def _version() -> str:
    return version("rinr")
