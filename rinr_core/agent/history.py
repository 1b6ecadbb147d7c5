"""What an episode keeps of its own past. The harness's context settings decide it, and the search may change them."""

import json
import re
from collections.abc import Container, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, Self

from pydantic import Field

from rinr_core.agent.calls import CODE, format_call, parse_call, text_before_call
from rinr_core.records import Message
from rinr_core.schema import Record

STUB_CHARS = 80  # kept of an old result, reply or argument
CUT = re.compile(r" \[\d+ characters cut\] ")

# A chat in full: its opening, and then its exchanges. An exchange is one reply, with all of its calls, and what came
# back: their results, or the next request.
Past = list[list[Message]]


class ContextSettings(Record):
    result_chars: int | None = Field(None, ge=50)  # kept of a tool result; `agent.max_result_chars` is the ceiling
    compact_after_chars: int | None = Field(None, ge=200)  # of the turns after the request; None never compacts

    def under(self, ceiling: int) -> Self:
        return self.model_copy(update={"result_chars": min(self.result_chars or ceiling, ceiling)})

    def kept_of(self, result: str) -> Message:
        return Message(role="tool", text=shortened(result, self.result_chars or len(result)))


class Seen(NamedTuple):
    messages: list[Message]
    starts_over: bool  # the latest exchange has caused a compaction, so these do not extend what was seen before


def seen(past: Past, settings: ContextSettings, tools: Container[str]) -> Seen:
    """The conversation from which the model makes its next reply.

    A compaction turns all exchanges but the latest into stubs. It waits until that halves the turns, so the model
    never reads more again than has been cut, however low the limit is.
    """
    if not (limit := settings.compact_after_chars):
        return Seen([message for exchange in past for message in exchange], False)
    opening, *exchanges = past
    turns: list[Message] = []
    stubs: list[Message] = []
    starts_over = False
    for latest in exchanges:
        size = _chars(turns) + _chars(latest)
        if starts_over := size > limit and 2 * (_chars(stubs) + _chars(latest)) <= size:
            turns = stubs.copy()
        turns += latest
        stubs += _stubs(latest, tools)
    return Seen([*opening, *turns], starts_over)


def add_request(past: Past, request: Sequence[Message]) -> None:
    if not past:
        past.append([])
    elif past[-1][-1].role != "assistant":  # it was cut short, and some templates need roles to alternate
        past.append([Message(role="assistant", text="")])
    past[-1] += request


def make_room(past: Past, tools: Container[str]) -> bool:
    """For a context that is full: shrink the past for good. False if it cannot be shrunk.

    The latest exchange stays, and so does the latest request. The others are halved, and then the first request goes.
    """
    asked = max((at for at, exchange in enumerate(past) if exchange[-1].role == "user"), default=0)
    spans = [span for span in (slice(asked + 1, -1), slice(1, asked)) if past[span]]
    for span in spans:
        past[span] = _halved(past[span], tools)
    if not spans and asked:
        past[0][-1] = past.pop(asked)[-1]
    return bool(spans or asked)


def _halved(exchanges: Past, tools: Container[str]) -> Past:
    """As stubs, and without the oldest if that is not enough."""
    room, kept = sum(map(_chars, exchanges)) // 2, []
    for exchange in reversed(exchanges):
        if (room := room - _chars(stubs := _stubs(exchange, tools))) <= 0:
            break
        kept.append(stubs)
    return kept[::-1]


def _stubs(exchange: Sequence[Message], tools: Container[str]) -> list[Message]:
    return [_stub(message, following, tools) for message, following in zip_longest(exchange, exchange[1:])]


def _chars(messages: Sequence[Message]) -> int:
    return sum(len(message.text) for message in messages)


def _stub(message: Message, following: Message | None, tools: Container[str]) -> Message:
    """A request stays whole. A call stays a call, or a native model would be shown it in a syntax not its own."""
    if message.role not in ("assistant", "tool") or len(text := message.text) <= STUB_CHARS:
        return message
    if following and following.role == "tool" and (call := parse_call(text, tools)):
        positional = list(map(_brief, call.positional))
        if CODE.search(text):
            written = f"<{call.tool}>\n{positional[0]}</{call.tool}>"
        else:
            written = format_call(call.tool, positional, {name: _brief(value) for name, value in call.named.items()})
        return Message(role=message.role, text=min(text, _brief(text_before_call(text, tools)) + written, key=len))
    return Message(role=message.role, text=_brief(text))


def _brief(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if CUT.fullmatch(text, STUB_CHARS // 2, len(text) - STUB_CHARS // 2):  # it is a stub already
        return value
    return short if len(short := shortened(text, STUB_CHARS)) < len(text) else value


def shortened(text: str, limit: int) -> str:
    """An error or a result often stands at the end of an output, so the middle goes."""
    head, cut = limit // 2, len(text) - limit
    return text if cut <= 0 else f"{text[:head]} [{cut} characters cut] {text[head + cut :]}"
