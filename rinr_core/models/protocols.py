"""The two levels at which rinr talks to a model: messages and tokens."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

from rinr_core.agent.calls import Action
from rinr_core.agent.tools import Tools
from rinr_core.records import Message, Tokens


class Sampling(NamedTuple):
    max_tokens: int
    temperature: float  # 0 is greedy
    seed: int


class Completion(NamedTuple):
    ids: list[int]
    logprobs: list[float]  # at the sampling temperature


Heard = Callable[[list[int]], object]  # is given the ids that have just been sampled


class Reply(NamedTuple):
    text: str  # without thoughts, and with any calls in their plain form
    generated: int
    cut_by: Literal["tokens", "context"] | None = None
    actions: tuple[Action, ...] | None = None  # the calls of a native model; None where they are read from the text


class TokenSampler(Protocol):
    async def sample(self, prompt: Sequence[int], sampling: Sampling, stop_ids: frozenset[int]) -> Completion: ...


class Chat(Protocol):
    """One conversation. It remembers its turns, so each call passes only the new ones."""

    @property
    def tokens(self) -> Tokens | None: ...

    async def reply(self, news: Sequence[Message], sampling: Sampling, tools: Tools) -> Reply: ...

    def start_over(self) -> None:
        """Forget the turns so far: the next news are a whole conversation, from its system message on."""


class Policy(Protocol):
    """A chat model with fixed weights."""

    @property
    def id(self) -> str: ...

    def chat(self) -> Chat: ...
