"""The `train` section of the config, apart from the code so that reading a config imports no torch."""

from pydantic import Field

from rinr_core.schema import Record


class TrainSettings(Record):
    updates: int = Field(30, ge=0)
    groups: int = Field(16, gt=0)
    group_size: int = Field(8, ge=2)
    learning_rate: float = Field(2e-4, gt=0)
    temperature: float = Field(1.0, gt=0)
    warm_start_updates: int = Field(80, ge=0)
    warm_start_batch: int = Field(16, gt=0)
    warm_start_learning_rate: float = Field(4e-4, gt=0)
    micro_batch_gb: float | None = Field(None, gt=0)
