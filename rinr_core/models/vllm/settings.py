"""The `vllm` section of the config."""

from importlib.util import find_spec
from typing import Literal

from pydantic import Field, NonNegativeInt, field_validator

from rinr_core.models.endpoint import is_plain_address
from rinr_core.schema import Record


class VllmSettings(Record):
    use: Literal["auto", "always", "never"] = "auto"
    seconds: float = Field(120, gt=0)  # a server that has work and makes no token for this long has hung
    retries: int = Field(3, ge=0)  # for each server, from one set of weights to the next

    # Servers that the user runs.
    urls: tuple[str, ...] = ()
    key_env: str | None = None

    # Without those, servers that rinr starts.
    python: str | None = None  # the interpreter of vLLM's own environment
    gpus: tuple[NonNegativeInt, ...] = ()  # a server on each, counted among the visible ones
    memory: float | None = Field(None, gt=0, le=1)  # a server's share of its device
    options: tuple[str, ...] = ()  # for `vllm serve`

    @field_validator("urls")
    @classmethod
    def _are_plain_addresses(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        if not all(map(is_plain_address, urls)):
            raise ValueError("give addresses such as http://127.0.0.1:8000, and name the key's variable in key_env")
        return tuple(dict.fromkeys(url.rstrip("/").removesuffix("/v1") for url in urls))

    @field_validator("gpus")
    @classmethod
    def _differ(cls, gpus: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(gpus)) < len(gpus):
            raise ValueError("name each GPU once")
        return gpus


def wanted(settings: VllmSettings, device: str) -> bool:
    if settings.use != "auto":
        return settings.use == "always"
    return bool(settings.urls) or (device == "cuda" and (bool(settings.python) or is_installed()))


def is_installed() -> bool:
    spec = find_spec("vllm")
    return bool(spec and spec.origin)  # a mere folder of that name has no origin
