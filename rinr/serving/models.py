"""The policies of all versions, for many conversations at once, with each reply heard as it grows."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from rinr.config import Config
from rinr_core.agent.tools import Tools
from rinr_core.models.policies import Engine
from rinr_core.models.protocols import Chat, Completion, Heard, Sampling
from rinr_core.models.vllm.settings import wanted
from tasks_harbor.endpoint_policy import EndpointChat, EndpointPolicy, endpoint_policy

if TYPE_CHECKING:
    from rinr_core.models.loading import ModelSource

Listener = Callable[[str], None]  # is given all of the reply so far


class Reader(Protocol):
    read: int  # tokens of its prompts


class Models(Protocol):
    may_see: bool  # images
    calls_natively: bool

    def chat(self, weights: Path | None, listener: Listener | None = None) -> tuple[Chat, Reader]: ...


@contextmanager
def models_of(config: Config, tools: Tools, logs: Path) -> Iterator[Models]:
    if config.policy_is_remote:
        endpoint = config.endpoint_of("policy")
        assert endpoint
        policy = endpoint_policy(endpoint, config.model.tool_calls, tools)
        yield RemoteModels(policy, policy.native)
        return
    from rinr.engines import vllm_engine  # these import torch
    from rinr_core.models.loading import find_model
    from rinr_core.models.local import LocalEngine

    source = find_model(config.model)
    with ExitStack() as stack:
        with_vllm = wanted(config.vllm, source.device)
        engine: Engine = (
            stack.enter_context(vllm_engine(config.vllm, source, logs)) if with_vllm else LocalEngine(source)
        )
        stack.callback((shared := SharedEngine(engine)).close)
        yield LocalModels(source, shared, source.format.is_native)


@dataclass
class RemoteModels:
    policy: EndpointPolicy
    calls_natively: bool
    may_see: bool = True

    def chat(self, weights: Path | None, listener: Listener | None = None) -> tuple[Chat, Reader]:
        return (chat := EndpointChat(self.policy, listener)), chat


@dataclass
class LocalModels:
    source: "ModelSource"
    engine: "SharedEngine"
    calls_natively: bool
    may_see: bool = False

    def chat(self, weights: Path | None, listener: Listener | None = None) -> tuple[Chat, Reader]:
        from rinr_core.models.token_chat import TokenChat

        sampler = _Sampler(self, weights or self.source.adapter, listener)
        return TokenChat(sampler, self.source.format), sampler


@dataclass
class _Sampler:
    models: LocalModels
    weights: Path | None
    listener: Listener | None
    read: int = 0

    async def sample(self, prompt: Sequence[int], sampling: Sampling, stop_ids: frozenset[int]) -> Completion:
        self.read += len(prompt)
        ids: list[int] = []

        def grown(more: list[int]) -> None:
            ids.extend(more)
            if self.listener:
                self.listener(self.models.source.format.so_far(prompt, ids))

        loop = asyncio.get_running_loop()
        heard = (lambda more: loop.call_soon_threadsafe(grown, more)) if self.listener else None
        return await self.models.engine.sample(self.weights, prompt, sampling, stop_ids, heard)


class SharedEngine:
    """An engine in a thread of its own, as a step of decoding would hold up the server.

    It has one set of weights at a time, so versions take turns. All that wait for the same weights go together.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine, self._loop = engine, asyncio.new_event_loop()
        self._served: list[Path | None] = []
        self._active: set[asyncio.Task[Completion]] = set()
        self._waiting: dict[Path | None, dict[asyncio.Task[Completion], asyncio.Future[None]]] = {}
        self._thread = threading.Thread(target=self._loop.run_forever, name="engine", daemon=True)
        self._thread.start()

    async def sample(
        self,
        weights: Path | None,
        prompt: Sequence[int],
        sampling: Sampling,
        stop_ids: frozenset[int],
        heard: Heard | None,
    ) -> Completion:
        async def in_turn() -> Completion:
            task = asyncio.current_task()
            assert task
            task.add_done_callback(self._leave)
            self._waiting.setdefault(weights, {})[task] = admitted = self._loop.create_future()
            self._admit()
            await admitted
            return await self._engine.sample(prompt, sampling, stop_ids, heard)

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(in_turn(), self._loop))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _leave(self, task: asyncio.Task[Completion]) -> None:
        self._active.discard(task)
        self._admit()

    def _admit(self) -> None:
        while self._waiting and (not self._active or list(self._waiting) == self._served):
            weights = next(iter(self._waiting))
            group = {task: admitted for task, admitted in self._waiting.pop(weights).items() if not admitted.done()}
            try:
                if group and self._served != [weights]:
                    self._served = []
                    self._engine.serve(weights)
                    self._served = [weights]
            except Exception as error:
                for admitted in group.values():
                    admitted.set_exception(error)
                continue
            self._active.update(group)
            for admitted in group.values():
                admitted.set_result(None)
