"""The `evolve` and `reflector` sections of the config."""

from typing import Literal

from pydantic import Field, model_validator

from rinr_core.models.endpoint import EndpointSettings
from rinr_core.schema import Record


class EvolveSettings(Record):
    steps: int = Field(6, ge=0)
    candidates: int = Field(4, gt=0, le=64)
    patience: int | None = Field(6, gt=0)
    reflector: Literal["auto", "embedded"] = "auto"
    scopes: Literal["meaning", "words"] = "meaning"
    survey: int = Field(48, gt=0)
    demonstrations: int = Field(30, ge=0)
    dialogues: int = Field(4, ge=0)
    acceptance: Literal["sequential", "mean"] = "sequential"
    alpha: float = Field(0.05, gt=0, lt=1)
    pairs: int = Field(200, gt=0)
    batch: int = Field(4, gt=0)
    temperature: float = Field(0, ge=0)
    harness_tokens: int = Field(4000, gt=0)
    approve: bool = False
    attribution: int = Field(96, ge=0)
    retire: Literal["after training", "always", "never"] = "after training"
    rent: float = Field(0.01, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _the_published_rule_has_no_race(cls, given: object) -> object:
        return {"candidates": 1, **given} if isinstance(given, dict) and given.get("acceptance") == "mean" else given


class ReflectorSettings(EndpointSettings):
    max_chars: int = Field(24_000, ge=2000)
