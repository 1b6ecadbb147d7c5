"""The `train` section of the config, apart from the code so that reading a config imports no torch."""

from typing import Literal

from pydantic import Field

from rinr_core.schema import Record


class TrainSettings(Record):
    updates: int = Field(30, ge=0)
    groups: int = Field(16, gt=0)
    group_size: int = Field(8, ge=2)
    learning_rate: float = Field(2e-4, gt=0)
    temperature: float = Field(1.0, gt=0)
    passes: int = Field(1, gt=0)
    loss: Literal["dapo", "grpo", "dr_grpo", "bnpo", "cispo", "sapo", "luspo", "vespo"] = "dapo"
    ratio: Literal["token", "sequence"] = "token"
    clip: float = Field(0.2, gt=0)
    clip_high: float | None = Field(None, gt=0)
    kl: float = Field(0.0, ge=0)
    max_sampler_gap: float = Field(0.25, gt=0)
    rejection_tasks: int = Field(0, ge=0)
    rejection_epochs: int = Field(2, gt=0)
    warm_start_updates: int = Field(80, ge=0)
    warm_start_batch: int = Field(16, gt=0)
    warm_start_learning_rate: float = Field(4e-4, gt=0)
    micro_batch_gb: float | None = Field(None, gt=0)
    gradient_checkpointing: Literal["auto"] | bool = "auto"
    report_to: tuple[str, ...] = ()
