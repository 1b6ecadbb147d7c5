"""Between rinr's messages, which are the same for every model, and one model's token ids."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from transformers.utils.chat_parsing.token_ids import TokenIdDecoder, strip_markers

from rinr_core.agent.calls import Action
from rinr_core.agent.context import call_instructions
from rinr_core.agent.tools import NO_TOOLS, Tool, Tools
from rinr_core.agent.translation import as_actions, as_named_call
from rinr_core.errors import BadInput
from rinr_core.files import digest
from rinr_core.models.chat_template import ANSWERED, ASKED, MARK, REFUSALS, ChatTemplate, Turn
from rinr_core.models.native_calls import Malformed, call_turn, native_calls, result_turn
from rinr_core.models.protocols import Reply
from rinr_core.models.settings import ModelSettings
from rinr_core.models.thoughts import thoughts_of, will_think
from rinr_core.records import Message
from rinr_core.redaction import each_text

PROMPT_END = 16  # tokens; enough to hold the mark that opens a thought


class ChatFormat:
    """The ids that open a conversation, the ids that follow a reply, and what a reply's ids say."""

    def __init__(
        self,
        tokenizer: Any,
        declared_stop_ids: Iterable[int],
        context: int,
        settings: ModelSettings = ModelSettings(),  # noqa: B008 (it is frozen)
    ) -> None:
        self.tokenizer, self.context = tokenizer, context
        self._template = template = ChatTemplate(tokenizer, settings.thinking)
        unusable = f"Cannot use the model '{settings.name}'"
        try:
            closer = template.controls.match(self._text_after_answer([ASKED]).lstrip())
        except REFUSALS as error:
            raise BadInput(f"{unusable}: it has no chat template that works. Choose an instruct model.") from error
        self.end_of_turn: int = template.control_ids.get(closer[0] if closer else "", tokenizer.eos_token_id)
        self.stop_ids = frozenset({self.end_of_turn, tokenizer.eos_token_id, *declared_stop_ids} - {None})

        self._thoughts = thoughts_of(template)
        self.thinks = bool(self._thoughts and will_think(template, self._thoughts))
        if settings.thinking and not self.thinks:
            raise BadInput(f"model.thinking is true, but '{settings.name}' has no thinking mode. Set it to false.")
        self._native = native_calls(template, self.stop_ids) if settings.tool_calls != "plain" else None
        if settings.tool_calls == "native" and not self._native:
            raise BadInput(
                f"model.tool_calls is native, but the chat template of '{settings.name}' has no tool calls that rinr"
                " can write and read. Set it to plain."
            )
        # It keeps a control token that was spelt out in ordinary tokens from acting as one.
        self._decoder = TokenIdDecoder(tokenizer) if self._thoughts or self._native else None
        if not self._reads_its_own_answer():
            raise BadInput(f"{unusable}: its chat template wraps replies in a way that rinr cannot read.")

        grammar = self._native and self._native.grammar
        self.id = digest(template.source, sorted(self.stop_ids), context, self.thinks, grammar)
        # The rollouts of a group share their opening and often their tool results.
        self._opening = lru_cache(maxsize=256)(self._opening_ids)
        self.after_reply = lru_cache(maxsize=256)(self._after_reply)

    @property
    def is_native(self) -> bool:
        return self._native is not None

    def encode(self, text: str) -> list[int]:
        return self._template.ids(self._template.inert(text))

    def opening(self, messages: Sequence[Message], tools: Tools = NO_TOOLS) -> list[int]:
        return self._opening(tuple(messages), tuple(tools.values()) if self._native else ())

    def read(self, prompt: Sequence[int], ids: Sequence[int], tools: Tools) -> Reply:
        """What the model said and did, without what it thought."""
        ended = ids[-1] in self.stop_ids
        text, mid_thought = self._spoken(prompt, ids[:-1] if ended else ids)
        if mid_thought or not ended:
            return Reply(self._visible(text), len(ids), "tokens")
        if not (self._native and tools):
            return Reply(self._visible(text), len(ids))
        try:
            prose, calls = self._native.read(text, _schemas(tools.values()))
            actions = as_actions(self._visible(prose), calls, tools)
        except Malformed:
            actions = (Action(self._visible(text), None),)
        return Reply("\n".join(action.text for action in actions) or self._visible(text), len(ids), None, actions)

    def so_far(self, prompt: Sequence[int], ids: Sequence[int]) -> str:
        """Of a reply that is still being sampled, the words before any native call."""
        text, _ = self._spoken(prompt, ids[:-1] if ids[-1] in self.stop_ids else ids)
        if self._native and self._native.marks:
            text = text.partition(self._native.marks[0])[0]
        return self._visible(text).rstrip("\ufffd")  # a character may span tokens

    def said(self, text: str, tools: Tools) -> tuple[list[int], tuple[str, ...]]:
        """The ids with which the model would make a stored reply, and the tools that it would call natively."""
        if self._native and (turn := self._call_turn(text, tools)):
            return self._template.ids(self._native.written(turn)), (_called(turn),)
        return [*self.encode(text), self.end_of_turn], ()

    def no_thought(self, prompt: Sequence[int]) -> list[int]:
        """What stands between a prompt and a reply that comes without a thought."""
        if not (self.thinks and self._thoughts):
            return []
        return self._template.ids(self._thoughts.skipped_after(self._end_of(prompt)))

    def _opening_ids(self, messages: tuple[Message, ...], native_tools: tuple[Tool, ...]) -> list[int]:
        tools = {tool.name: tool for tool in native_tools}
        turns: list[Turn] = []
        for at, message in enumerate(messages):
            if message.role == "system" and tools:  # the template has its own words for how to call
                message = Message(role="system", text=message.text.replace(call_instructions(tools), "", 1).strip())
            if message.role == "tool" and at and (call := self._call_turn(messages[at - 1].text, tools)):
                turns[-1:] = [call, result_turn(_called(call), self._template.inert(message.text))]
            else:
                turns.append(self._plain_turn(message))
        return self._template.ids(self._template.render(turns, each_text(_schemas(native_tools), self._template.inert)))

    def _after_reply(self, messages: tuple[Message, ...], last_id: int, called: tuple[str, ...] = ()) -> list[int]:
        """`called` names the tools that the reply called natively."""
        if self._native and called and messages[0].role == "tool":
            results = [result_turn(tool, m.text) for tool, m in zip(called, messages, strict=True)]
            text = self._native.after_call(each_text(results, self._template.inert))
        else:
            text = self._text_after_answer([self._plain_turn(message) for message in messages])
        ids = self._template.ids(text)
        return ids[1:] if ids[0] == last_id else ids  # the model has closed its turn itself

    def _text_after_answer(self, turns: Sequence[Turn]) -> str:
        _, text = self._template.render([ASKED, ANSWERED, *turns]).split(MARK, 1)
        return text

    def _plain_turn(self, message: Message) -> Turn:
        text = self._template.inert(message.text)
        # Every template has a user role; not every one has a tool role.
        role, content = ("user", f"Result: {text}") if message.role == "tool" else (message.role, text)
        return {"role": role, "content": content}

    def _call_turn(self, text: str, tools: Tools) -> Turn | None:
        named = as_named_call(text, tools) if tools else None
        return each_text(call_turn(*named), self._template.inert) if named else None

    def _spoken(self, prompt: Sequence[int], ids: Sequence[int]) -> tuple[str, bool]:
        """The text outside the model's thoughts, and whether it stopped inside one."""
        if not self._decoder:
            return self.tokenizer.decode(ids, skip_special_tokens=True), False
        text = self._decoder.feed(list(ids)) + self._decoder.flush()
        if not self._thoughts:
            return text, False
        return self._thoughts.removed(self._end_of(prompt), text, self._native.marks if self._native else None)

    def _visible(self, text: str) -> str:
        return (strip_markers(self._template.special.sub("", text)) if self._decoder else text).strip()

    def _end_of(self, prompt: Sequence[int]) -> str:
        return self.tokenizer.decode(prompt[-PROMPT_END:])

    def _reads_its_own_answer(self) -> bool:
        """Not so where thoughts and answers go in channels, whose names and thoughts would be graded as the answer."""
        prompt, whole = self._template.render([ASKED]), self._template.render([ASKED, ANSWERED], prompt=False)
        if not whole.startswith(prompt):
            return True  # the template rewrites past turns, so they do not show what is sampled
        answer = self._template.ids(whole[len(prompt) : whole.index(MARK) + len(MARK)])
        return self._visible(self._spoken(self._template.ids(prompt), answer)[0]) == MARK


def _schemas(tools: Iterable[Tool]) -> list[dict[str, Any]]:
    functions = ({"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools)
    return [{"type": "function", "function": function} for function in functions]


def _called(turn: Turn) -> str:
    return turn["tool_calls"][0]["function"]["name"]
