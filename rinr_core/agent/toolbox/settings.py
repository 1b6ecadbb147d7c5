"""The `toolbox` section of the config."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from rinr_core.models.endpoint import is_plain_address
from rinr_core.schema import Record

IN_PROMPT = 12
VARIABLE = re.compile(r"\$\{(\w+)\}")
# A password in an address, or the value of an option such as --api-key, unless a variable stands in its place.
SECRET = re.compile(
    r"://[^/\s@]*:(?!\$\{)[^/\s@]+@|(?i:(?:(?:^|\s)-[\w-]*(?:key|token|secret|password)\s"
    r"|(?:key|token|secret|password)=|bearer\s)(?!\$\{|-)\S)"
)


class McpSettings(Record):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: tuple[str, ...] = ()  # the names of the variables that the command gets
    url: str | None = None
    key_env: str | None = None
    read_only: Literal["all"] | tuple[str, ...] = ()  # besides those that the server marks so
    live: Literal["all"] | tuple[str, ...] = ()  # tools with side effects that a live conversation may call
    seconds: float = Field(60, gt=0)

    @field_validator("env", mode="before")
    @classmethod
    def _are_names(cls, env: object) -> object:
        if not isinstance(env, list | tuple) or not all(str(name).isidentifier() for name in env):
            raise ValueError("list the variables' names alone, and set their values in the environment")
        return env

    @model_validator(mode="after")
    def _is_one_server_and_holds_no_secret(self) -> Self:
        if bool(self.command) == bool(self.url) or ((self.args or self.env) if self.url else self.key_env):
            raise ValueError("give either a command, with args and env, or a url, with key_env")
        if self.url and not is_plain_address(self.url):
            raise ValueError(
                "give an address such as http://127.0.0.1:8000/mcp, and name the key's variable in key_env"
            )
        if SECRET.search(" ".join(self.args)):
            raise ValueError("args seems to hold a secret. Put it in a variable, and write ${NAME} in its place")
        return self


class ToolboxSettings(Record):
    modules: tuple[str, ...] = ()
    python: Path | None = None
    mcp: dict[str, McpSettings] = Field(default_factory=dict)
    in_prompt: int | None = Field(None, gt=0)  # None is IN_PROMPT, or no limit where there are only `tools`

    @property
    def is_used(self) -> bool:
        return bool(self.modules or self.mcp or self.in_prompt)
