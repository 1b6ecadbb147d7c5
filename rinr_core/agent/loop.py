"""The agent loop (ReAct): reply, run the tools that it calls, show the results, and again until it answers."""

import asyncio
from collections.abc import Callable, Sequence

from pydantic import Field

from rinr_core.agent.calls import Action, WrittenCall, parse_call
from rinr_core.agent.history import ContextSettings, Past, add_request, make_room, seen
from rinr_core.agent.sandbox.code_tools import kept_in_file
from rinr_core.agent.tools import ToolError, Tools
from rinr_core.files import seed_from
from rinr_core.models.protocols import Chat, Reply, Sampling
from rinr_core.records import Call, Message, Stop, Trajectory
from rinr_core.schema import Record


class Limits(Record):
    """The budget of one episode."""

    max_turns: int = Field(6, gt=0)
    max_turn_tokens: int = Field(256, gt=0)
    max_seconds: float = Field(600, gt=0)
    max_result_chars: int = Field(4000, gt=0)

    def most_tokens(self, tools: Tools) -> int:
        return self.max_turn_tokens * (self.max_turns if tools else 1)


async def run_episode(
    chat: Chat,
    opening: Sequence[Message],
    tools: Tools,
    limits: Limits,
    temperature: float,
    seed: int,
    context: ContextSettings = ContextSettings(),  # noqa: B008 (it is frozen)
    past: Past | None = None,
    *,
    chat_is_new: bool = False,
    witness: Callable[[Message, bool], None] = lambda message, is_call: None,
) -> Trajectory:
    """To go on, give the next request as `opening`, and each time the same `past`, which starts empty.

    With `chat_is_new`, the chat has seen none of that past.
    """
    messages: list[Message] = []
    calls: list[Call] = []
    generated = compactions = 0
    context, past = context.under(limits.max_result_chars), [] if past is None else past
    add_request(past, opening)

    async def take_turns() -> Stop:
        news = seen(past, context, tools).messages if chat_is_new else opening
        for turn in range(1, limits.max_turns + 1):
            reply = await reply_to(news, Sampling(limits.max_turn_tokens, temperature, seed_from(seed, turn)))
            past.append([])
            actions = _actions_of(reply, tools)
            if not actions or turn == limits.max_turns:
                break
            news = [await act(action) for action in actions]
        record(Message(role="assistant", text=reply.text))
        return reply.cut_by or ("turns" if actions else "answered")

    async def reply_to(news: Sequence[Message], sampling: Sampling, was_full: bool = False) -> Reply:
        nonlocal generated, compactions
        if (view := seen(past, context, tools)).starts_over or was_full:
            chat.start_over()
            news, compactions = view.messages, compactions + 1
        reply = await chat.reply(news, sampling, tools)
        generated += reply.generated
        left = sampling.max_tokens - reply.generated
        if reply.cut_by == "context" and left > 0 and make_room(past, tools):
            return await reply_to((), sampling._replace(max_tokens=left), was_full=True)
        return reply

    async def act(action: Action) -> Message:
        record(Message(role="assistant", text=action.text), is_call=True)
        result = context.kept_of(whole := await observe(action.call))
        if result.text != whole and (path := await kept_in_file(whole, tools)):
            result = Message(role="tool", text=f"{result.text}\n[all in {path}]")
        record(result)
        return result

    def record(message: Message, is_call: bool = False) -> None:
        messages.append(message)
        past[-1].append(message)
        witness(message, is_call)

    async def observe(written: WrittenCall | None) -> str:
        """A bad call is the policy's doing, so it is an observation and never an exception."""
        if not written:
            return "Error: a call is malformed, so nothing was run"
        if not (tool := tools.get(written.tool)):
            return f"Error: there is no tool named {written.tool}"
        try:
            call = tool.bind(written.positional, written.named)
            result = await tool.run(call)
        except ToolError as error:
            return f"Error: {error}"
        calls.append(call)
        return result

    try:
        async with asyncio.timeout(limits.max_seconds):
            stop = await take_turns()
    except TimeoutError:
        stop = "time"
    return Trajectory(
        messages=tuple(messages), calls=tuple(calls), stop=stop, generated=generated, compactions=compactions
    )


def _actions_of(reply: Reply, tools: Tools) -> Sequence[Action]:
    if reply.cut_by or not tools:
        return ()
    if reply.actions is not None:
        return reply.actions
    return [Action(reply.text, call)] if (call := parse_call(reply.text, tools)) else ()
