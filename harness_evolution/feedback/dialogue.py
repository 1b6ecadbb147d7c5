"""A dialogue as the simulator and the interpreter read it."""

from collections.abc import Sequence

from rinr_core.agent.history import shortened
from rinr_core.records import Message

TURN_CHARS, MOST_TURNS = 1000, 12


def shown(dialogue: Sequence[Message]) -> list[dict[str, str]]:
    """The request, the user's replies and the latest turns."""
    kept = (m for at, m in enumerate(dialogue) if m.role == "user" or at >= len(dialogue) - MOST_TURNS)
    return [{message.role: shortened(message.text, TURN_CHARS)} for message in kept]
