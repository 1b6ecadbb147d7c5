"""The `model` section of the config, apart from the code so that reading a config imports no torch."""

from typing import Literal

from pydantic import Field

from rinr_core.schema import Record


class ModelSettings(Record):
    name: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    tuning: Literal["lora", "full"] = "lora"
    lora_rank: int = Field(16, gt=0)
    max_context: int = Field(8192, gt=0)
    tool_calls: Literal["auto", "native", "plain"] = "auto"
    thinking: bool = False
