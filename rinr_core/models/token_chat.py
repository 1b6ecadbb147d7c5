"""A chat over a token sampler. Its ids are only ever appended to, so training sees exactly what was sampled."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from rinr_core.models.protocols import Reply, Sampling, TokenSampler
from rinr_core.records import Message, Tokens

REPLY_MARK = "rinr-reply-mark"


class ChatFormat:
    """A model's chat template, as the ids that open a conversation and the ids that follow a reply."""

    def __init__(self, tokenizer: Any, declared_stop_ids: Iterable[int], context: int) -> None:
        self.tokenizer = tokenizer
        self.context = context
        special = {token.content: i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._special = re.compile("|".join(map(re.escape, sorted(special, key=len, reverse=True))) or r"(?!)")
        closer = self._special.match(self._text_after_reply([Message(role="user", text="")]).lstrip())
        self.end_of_turn: int = special[closer[0]] if closer else tokenizer.eos_token_id
        self.stop_ids = frozenset({self.end_of_turn, tokenizer.eos_token_id, *declared_stop_ids} - {None})
        # The rollouts of a group share their opening and often their tool results.
        self.opening = lru_cache(maxsize=256)(self._opening)
        self.after_reply = lru_cache(maxsize=256)(self._after_reply)

    def encode(self, text: str) -> list[int]:
        return self._ids(self._inert(text))

    def _opening(self, messages: tuple[Message, ...]) -> list[int]:
        return self._ids(self._rendered(messages))

    def _after_reply(self, messages: tuple[Message, ...], last_id: int) -> list[int]:
        ids = self._ids(self._text_after_reply(messages))
        return ids[1:] if ids[0] == last_id else ids  # the model has closed its turn itself

    def _text_after_reply(self, messages: Sequence[Message]) -> str:
        before = [Message(role="user", text=""), Message(role="assistant", text=REPLY_MARK)]
        return self._rendered([*before, *messages]).partition(REPLY_MARK)[2]

    def _rendered(self, messages: Sequence[Message]) -> str:
        # Every template has a user role; not every one has a tool role.
        turns = [
            {"role": "user", "content": f"Result: {self._inert(m.text)}"}
            if m.role == "tool"
            else {"role": m.role, "content": self._inert(m.text)}
            for m in messages
        ]
        return self.tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )

    def _inert(self, text: str) -> str:
        """A zero-width space keeps a control token that stands in a task or a result from acting as one."""
        return self._special.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)

    def _ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)


class TokenChat:
    def __init__(self, sampler: TokenSampler, chat_format: ChatFormat) -> None:
        self._sampler = sampler
        self._format = chat_format
        self.tokens = Tokens()

    async def reply(self, news: Sequence[Message], sampling: Sampling) -> Reply:
        self._show(news)
        allowed = min(sampling.max_tokens, self._format.context - len(self.tokens.ids))
        if allowed <= 0:
            return Reply("", 0, "context")
        stop_ids = self._format.stop_ids
        ids, logprobs = await self._sampler.sample(self.tokens.ids, sampling._replace(max_tokens=allowed), stop_ids)
        self._append(ids, logprobs)
        text = self._format.tokenizer.decode(ids, skip_special_tokens=True).strip()
        if ids[-1] in stop_ids:
            return Reply(text, len(ids))
        return Reply(text, len(ids), "tokens" if allowed == sampling.max_tokens else "context")

    def _show(self, news: Sequence[Message]) -> None:
        ids = self.tokens.ids
        self._append(self._format.after_reply(tuple(news), ids[-1]) if ids else self._format.opening(tuple(news)))

    def _append(self, ids: list[int], logprobs: list[float] | None = None) -> None:
        self.tokens.ids += ids
        self.tokens.sampled += [logprobs is not None] * len(ids)
        self.tokens.logprobs += logprobs or [0.0] * len(ids)


def written_tokens(chat_format: ChatFormat, opening: Sequence[Message], solution: Sequence[Message]) -> Tokens:
    """The tokens of an episode in which the policy would have said just what a worked solution says."""
    ids = list(chat_format.opening(tuple(opening)))
    sampled = [False] * len(ids)
    for message in solution:
        if own := message.role == "assistant":
            turn = [*chat_format.encode(message.text), chat_format.end_of_turn]
        else:
            turn = chat_format.after_reply((message,), ids[-1])
        ids += turn
        sampled += [own] * len(turn)
    return Tokens(ids, sampled, [0.0] * len(ids))
