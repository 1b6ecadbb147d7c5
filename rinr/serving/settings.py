"""The `serve` section of the config."""

from pydantic import Field

from rinr_core.schema import Record


class ServeSettings(Record):
    hosts: tuple[str, ...] = ()  # names that it answers to, beside loopback's
    max_turns: int = Field(12, gt=0)
    max_turn_tokens: int = Field(1024, gt=0)
    temperature: float = Field(0, ge=0)
    at_once: int = Field(64, gt=0)  # answers
    requests_a_minute: int = Field(1200, gt=0)
    upload_mb: int = Field(200, gt=0)
    learn_after: int = Field(20, gt=0)  # conversations that are new or have changed
    canary: float = Field(0.2, gt=0, le=1)  # its share of new conversations
    canary_conversations: int = Field(20, gt=0)
