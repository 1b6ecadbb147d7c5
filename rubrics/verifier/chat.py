"""Asking an OpenAI-compatible server for a JSON object, apart from how the request travels."""

import json
import re
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Request = dict[str, Any]

TRIES = 3
LEAST_REPLY = 512  # tokens
OBJECT = re.compile(r'\{\s*"')
OVERFLOW = re.compile(
    r"context[ _](length|window|size)|maximum model length|too many tokens|(prompt|input) is too long"
    r"|maximum number of tokens|too large for|error code: 413",
    re.IGNORECASE,
)
UNKNOWN = re.compile(r"unsupported|unrecogni|unknown|unexpected|not (supported|permitted|allowed)", re.IGNORECASE)
TOO_HIGH = re.compile(r"max_\w*tokens.*(too large|at most|(less|greater) than|<=|maximum|range)", re.IGNORECASE)


class Overflow(Exception):
    """The request does not fit the model's context."""


class Unusable(Exception):
    """The exchange gave no result."""


class Invalid(Unusable):
    """The server took the requests, and none of its replies was valid."""


def json_request(messages: Sequence[Mapping[str, Any]], schema: Mapping[str, Any], sample: int = 0) -> Request:
    """Sample 0 is greedy."""
    return {
        "messages": list(messages),
        "temperature": 0.7 if sample else 0.0,
        "seed": sample,
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
    }


def exchange(request: Request, validate: Callable[[Any], T]) -> Generator[Request, tuple[bool, str], T]:
    """Yields each request to send. Is sent whether the server took it, and the reply or else the server's message."""
    asked, problem = request["messages"], ""
    for _ in range(TRIES):
        while not (answer := (yield request))[0]:
            request = adapted(request, answer[1])
        try:
            return validate(_object_in(answer[1]))
        except (ValueError, RecursionError) as error:
            problem = str(error)
        # The bad reply is not shown again: it may be long, and a model that sees it tends to repeat it.
        note = f"\n\nAn earlier reply to this was not valid ({problem[:300]}). Give the JSON object alone."
        request = {**request, "messages": [{**asked[0], "content": asked[0]["content"] + note}, *asked[1:]]}
    raise Invalid(f"its replies were not valid: {problem}")


def adapted(request: Request, refusal: str) -> Request:
    """Servers differ in the parameters that they take, and name the one that they do not."""
    if OVERFLOW.search(refusal):
        # Some servers reject a prompt that fits, if the longest reply would not.
        if request.get("max_tokens", 0) > LEAST_REPLY:
            return {**request, "max_tokens": max(request["max_tokens"] // 2, LEAST_REPLY)}
        raise Overflow(refusal)
    rest = dict(request)
    if "max_tokens" in rest and ("max_completion_tokens" in refusal or _is_unknown("max_tokens", refusal)):
        return {"max_completion_tokens": rest.pop("max_tokens"), **rest}
    if _is_unknown("max_completion_tokens", refusal) and rest.pop("max_completion_tokens", None):
        return rest
    for name in ("response_format", "temperature", "seed"):
        if name in refusal and name in rest:
            del rest[name]
            return rest
    raise Unusable(refusal)


def _is_unknown(limit: str, refusal: str) -> bool:
    """As against too high, which is no reason to go without a limit."""
    return limit in refusal and bool(UNKNOWN.search(refusal)) and not TOO_HIGH.search(refusal)


def _object_in(reply: str) -> Any:
    """The object that ends the reply, after any thinking. One that stands earlier may be quoted from the data."""
    if not reply.strip():
        raise ValueError("it is empty, or a refusal")
    text, found, end = reply.strip().removesuffix("```").rstrip(), None, 0
    if not text.startswith("{"):
        text = text.rpartition("</think>")[2]
    while start := OBJECT.search(text, end):
        found, end = json.JSONDecoder(strict=False).raw_decode(text, start.start())
    if found is None or end < len(text):
        raise ValueError("it does not end with a whole JSON object")
    return found
