"""A model's chat template, made to give the same text on any day and to take no orders from the text it is given."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

from jinja2 import TemplateError

Turn = dict[str, Any]  # a message as templates take it

MARK = "rinr-reply-mark"  # shows where a template puts something
ASKED: Turn = {"role": "user", "content": ""}
ANSWERED: Turn = {"role": "assistant", "content": MARK}
REFUSALS = (TemplateError, TypeError, ValueError)  # how a template turns down a conversation
NOW = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
TODAY = date(2026, 1, 1)  # with the real date, a run that resumes after midnight would see other ids

TAG = re.compile(r"</?\w+>")
# Some vocabularies also add whitespace and HTML tags as tokens, and those are ordinary text.
CONTROL_WORD = re.compile(r"think|tool|\|", re.IGNORECASE)


class ChatTemplate:
    def __init__(self, tokenizer: Any, thinking: bool) -> None:
        self.tokenizer, self._thinking = tokenizer, thinking
        source = tokenizer.chat_template or ""
        self.source: str = "".join(source.values()) if isinstance(source, dict) else source
        added = tokenizer.added_tokens_decoder
        self.control_ids: dict[str, int] = {token.content: i for i, token in added.items() if self._is_control(token)}
        self.special = any_of(token.content for token in added.values() if token.special)
        self.controls = any_of([*self.control_ids, *TAG.findall(self.source)])
        try:
            self._has_system_role = MARK in self._applied([{"role": "system", "content": MARK}, ASKED], (), True)
        except REFUSALS:
            self._has_system_role = False

    def render(self, turns: Sequence[Turn], schemas: Sequence[Any] = (), *, prompt: bool = True) -> str:
        """`prompt` adds what opens the model's next turn."""
        if turns[0]["role"] == "system" and not self._has_system_role:
            system, first, *rest = turns
            turns = [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]
        return self._applied(turns, schemas, prompt)

    def inert(self, text: str) -> str:
        """A zero-width space keeps a control string that stands in a task or a result from acting as one."""
        return self.controls.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)

    def ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _is_control(self, token: Any) -> bool:
        text = token.content
        return token.special or (text.startswith(("<", "[")) and bool(text in self.source or CONTROL_WORD.search(text)))

    def _applied(self, turns: Sequence[Turn], schemas: Sequence[Any], prompt: bool) -> str:
        tools = list(schemas) or None
        source = NOW.sub(lambda now: repr(TODAY.strftime(now[2])), self.tokenizer.get_chat_template(tools=tools))
        return self.tokenizer.apply_chat_template(
            list(turns),
            tools=tools,
            chat_template=source,
            tokenize=False,
            add_generation_prompt=prompt,
            enable_thinking=self._thinking,
            thinking=self._thinking,  # DeepSeek's name for it
        )


def any_of(strings: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(set(strings), key=len, reverse=True))) or r"(?!)")
