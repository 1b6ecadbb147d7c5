"""A chat over a token sampler. Its ids are only ever appended to, so training sees exactly what was sampled."""

from collections.abc import Sequence

from rinr_core.agent.history import ContextSettings, seen
from rinr_core.agent.tools import NO_TOOLS, Tools
from rinr_core.models.chat_format import ChatFormat
from rinr_core.models.protocols import Reply, Sampling, TokenSampler
from rinr_core.records import Message, Tokens


class TokenChat:
    def __init__(self, sampler: TokenSampler, chat_format: ChatFormat) -> None:
        self._sampler = sampler
        self._format = chat_format
        self._called: tuple[str, ...] = ()  # natively, by the last reply
        self.tokens = Tokens()

    async def reply(self, news: Sequence[Message], sampling: Sampling, tools: Tools = NO_TOOLS) -> Reply:
        self._show(news, tools)
        prompt, stop_ids = self.tokens.in_view, self._format.stop_ids
        allowed = min(sampling.max_tokens, self._format.context - len(prompt))
        if not allowed:
            return Reply("", 0, "context")
        ids, logprobs = await self._sampler.sample(prompt, sampling._replace(max_tokens=allowed), stop_ids)
        reply = self._format.read(prompt, ids, tools)
        self.tokens.append(ids, logprobs)
        self._called = tuple(action.call.tool if action.call else "unknown" for action in reply.actions or ())
        return reply._replace(cut_by="context") if reply.cut_by and len(ids) == allowed < sampling.max_tokens else reply

    def start_over(self) -> None:
        self.tokens.start_over()

    def _show(self, news: Sequence[Message], tools: Tools) -> None:
        if ids := self.tokens.in_view:
            shown = self._format.after_reply(tuple(news), ids[-1], self._called)
        else:
            shown = self._format.opening(news, tools)
        self.tokens.append(shown[: self._format.context - len(ids)])  # the trainer never gets more than the model takes


def written_tokens(
    chat_format: ChatFormat,
    opening: Sequence[Message],
    solution: Sequence[Message],
    tools: Tools,
    context: ContextSettings = ContextSettings(),  # noqa: B008 (it is frozen)
) -> Tokens:
    """The tokens of an episode in which the policy would have said just what a worked solution says."""
    tokens, past = Tokens(), [list(opening)]
    called: tuple[str, ...] = ()
    tokens.append(chat_format.opening(opening, tools))
    for at, message in enumerate(solution):
        if message.role != "assistant":
            past[-1].append(shown := context.kept_of(message.text) if message.role == "tool" else message)
            if (view := seen(past, context, tools)).starts_over:
                tokens.start_over()
                tokens.append(chat_format.opening(view.messages, tools))
            else:
                tokens.append(chat_format.after_reply((shown,), tokens.ids[-1], called))
            continue
        past.append([message])
        # A solution has no thoughts, and to train on that would teach the model not to think.
        tokens.append(chat_format.no_thought(tokens.ids))
        has_result = at + 1 < len(solution) and solution[at + 1].role == "tool"
        ids, called = chat_format.said(message.text, tools if has_result else NO_TOOLS)
        tokens.append(ids, [0.0] * len(ids))
    return tokens
