"""What an episode keeps of its own past. These are the harness's context settings, which the search may change."""

from pydantic import Field

from rinr_core.schema import Record


class ContextSettings(Record):
    result_chars: int | None = Field(None, ge=50)  # kept of a tool result; `agent.max_result_chars` is the ceiling
    compact_after_chars: int | None = Field(None, ge=200)  # of the turns after the request; None never compacts
