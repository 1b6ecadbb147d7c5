"""A model behind an OpenAI-compatible endpoint, asked for JSON. What leaves is redacted; what is valid is cached."""

import asyncio
import os
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, field_validator

from rinr_core.errors import ATTEMPTS, BadInput, Fault
from rinr_core.files import digest
from rinr_core.redaction import RedactionSettings, Redactor
from rinr_core.schema import Record
from rinr_core.trial_cache import TrialCache

if TYPE_CHECKING:
    from openai import OpenAI

TOO_LARGE = 413
Request = dict[str, Any]
Answer = tuple[bool, str]  # whether the server took the request, and the reply or else the server's message


def is_plain_address(url: str) -> bool:
    """An address is written into run folders and bundles, so it must hold no credential."""
    return url.startswith(("http://", "https://")) and "@" not in url and "?" not in url


class EndpointSettings(Record):
    url: str | None = None
    model: str | None = None
    key_env: str | None = None
    max_tokens: int = Field(2048, gt=0)
    seconds: float = Field(300, gt=0)
    retries: int = Field(5, ge=0)
    at_once: int = Field(8, gt=0)
    input_price: float | None = Field(None, ge=0)  # for a million tokens
    output_price: float | None = Field(None, ge=0)

    @field_validator("url")
    @classmethod
    def _is_a_plain_address(cls, url: str | None) -> str | None:
        if url and not is_plain_address(url):
            raise ValueError("give an address such as http://127.0.0.1:8000/v1, and name the key's variable in key_env")
        return url

    def over(self, shared: "EndpointSettings") -> Self:
        """A role's settings, filled from the shared ones. A role with its own address inherits nothing, so no key."""
        inherited = {} if self.url else shared.model_dump()
        return self.model_copy(update=inherited | self.model_dump(exclude_defaults=True))

    def cost(self, input_tokens: int, output_tokens: int) -> float | None:
        if self.input_price is None or self.output_price is None:
            return None
        return (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6


class Answers(Record):
    """The server's side of an exchange that ended well."""

    answers: list[Answer]


class Endpoint:
    def __init__(self, role: str, settings: EndpointSettings, redaction: RedactionSettings) -> None:
        if not settings.url or not settings.model:
            raise BadInput(f"The {role} needs an address and a model. Set {role}.url and {role}.model, or endpoint's.")
        if settings.key_env and not os.environ.get(settings.key_env):
            raise BadInput(f"The {role}'s key_env names the variable {settings.key_env}, which is not set.")
        self.role, self.settings, self._redaction = role, settings, redaction
        self.cache = TrialCache()
        self.input_tokens = self.output_tokens = 0
        self._threads = ThreadPoolExecutor(settings.at_once)
        self._underway: dict[str, asyncio.Lock] = {}

    def outgoing(self, request: Request) -> Request:
        """Exactly what would be sent."""
        redactor = Redactor(self._redaction)

        def redacted(content: Any) -> Any:
            if isinstance(content, str):
                return redactor(content)
            return [{**part, "text": redactor(part["text"])} if "text" in part else part for part in content]

        messages = [{**message, "content": redacted(message["content"])} for message in request["messages"]]
        return {**request, "messages": messages, "model": self.settings.model, "max_tokens": self.settings.max_tokens}

    def knows(self, request: Request) -> bool:
        return self.cache.get(Answers, digest(self.outgoing(request))) is not None

    async def converse(self, request: Request, exchange: Callable[[Request], Generator[Request, Answer, Any]]) -> Any:
        """Carry out an exchange that opens with this request and returns a result, from the cache if it is there."""
        key = digest(request := self.outgoing(request))
        try:
            # Equal attempts must get equal grades, and one request is enough for them.
            async with self._underway.setdefault(key, asyncio.Lock()):
                known, answers = self.cache.get(Answers, key), list[Answer]()
                steps, earlier = exchange(request), iter(known.answers if known else ())
                try:
                    request = next(steps)
                    while True:
                        answers.append(next(earlier, None) or await self._send(request))
                        request = steps.send(answers[-1])
                except StopIteration as done:
                    self.cache.put({key: Answers(answers=answers)})
                    return done.value
        finally:
            self._underway.pop(key, None)

    async def _send(self, request: Request) -> Answer:
        import openai

        where = f"the {self.role} at {self.settings.url}"
        for _ in range(ATTEMPTS):
            try:
                completion = await asyncio.wrap_future(self._threads.submit(self._create, self._client, request))
                usage = completion.get("usage") or {}
                self.input_tokens += usage.get("prompt_tokens") or 0
                self.output_tokens += usage.get("completion_tokens") or 0
                return True, str(completion["choices"][0]["message"]["content"] or "")
            except (openai.AuthenticationError, openai.PermissionDeniedError, openai.NotFoundError) as error:
                raise BadInput(f"Check the address, model and key_env of {where}: {error.message[:300]}") from error
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                return False, error.message
            except openai.APIError as error:  # the client has waited and retried already
                if getattr(error, "status_code", None) == TOO_LARGE:
                    return False, f"Error code: {TOO_LARGE}"
                raise Fault(f"{where} failed: {error.message[:300]}") from error
            except (ValueError, LookupError, TypeError, AttributeError):
                continue
        raise Fault(f"{where} does not reply with chat completions")

    @staticmethod
    def _create(client: "OpenAI", request: Request) -> Mapping[str, Any]:
        return client.chat.completions.with_raw_response.create(**request).http_response.json()

    @cached_property
    def _client(self) -> "OpenAI":
        from openai import Omit, OpenAI

        settings = self.settings
        key = os.environ[settings.key_env] if settings.key_env else "none"
        # The client would add these from the environment, where they are meant for another server.
        ambient = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        headers: dict[str, Any] = {name: Omit() for name in ("OpenAI-Organization", "OpenAI-Project", *ambient)}
        return OpenAI(
            base_url=settings.url,
            api_key=key,
            timeout=settings.seconds,
            max_retries=settings.retries,
            default_headers={**headers, "Authorization": f"Bearer {key}"},
        )
