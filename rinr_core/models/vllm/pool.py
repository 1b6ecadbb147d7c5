"""Spread requests over the replicas, and move them off one that fails."""

import asyncio
import time
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from rinr_core.errors import RinrError
from rinr_core.models.protocols import Completion, Sampling
from rinr_core.models.vllm.api import Outage
from rinr_core.models.vllm.replica import Replica
from rinr_core.models.vllm.staging import Weights

DELAY_SECONDS = 5.0  # a shorter delay is no great part of an episode's time limit
SLACK = 32  # how many more requests than the idlest replica one may hold for the sake of its cache


@dataclass
class Request:
    prompt: tuple[int, ...]
    sampling: Sampling
    stop_ids: frozenset[int]
    group: int  # equal for requests that share a prefix
    made: float = field(default_factory=time.monotonic)
    replica: Replica | None = None  # the one that has it now

    @property
    def is_delayed(self) -> bool:
        """Whether it is held up by an outage, or by a silence that may turn out to be one."""
        replica, age = self.replica, time.monotonic() - self.made
        return (min(age, replica.silence) if replica else age) > DELAY_SECONDS


class Pool:
    def __init__(self, replicas: Sequence[Replica]) -> None:
        self._replicas = replicas
        self._homes: dict[int, Replica] = {}

    async def start(self) -> None:
        await _all_of(replica.start() for replica in self._replicas)
        await self._any_ready()

    async def serve(self, weights: Weights | None) -> None:
        self._homes.clear()
        await _all_of(replica.serve(weights) for replica in self._replicas)
        await self._any_ready()

    async def sleep(self) -> None:
        await _all_of(replica.sleep() for replica in self._replicas)

    async def close(self) -> None:
        await _all_of(replica.close() for replica in self._replicas)

    async def sample(self, request: Request) -> Completion | None:
        """None if an outage has delayed it. By then a replica is ready again."""
        has_waited = not any(replica.is_ready for replica in self._replicas)
        while True:
            ready = await self._any_ready()
            if has_waited and request.is_delayed:
                return None
            request.replica = self._home(request.group, ready)
            with suppress(Outage):
                return await request.replica.complete(request.prompt, request.sampling, request.stop_ids)
            request.replica, has_waited = None, True

    def _home(self, group: int, ready: list[Replica]) -> Replica:
        home, idlest = self._homes.get(group), min(ready, key=lambda replica: replica.load)
        if home not in ready or home.load > 1.25 * idlest.load + SLACK:
            home = self._homes[group] = idlest
        return home

    async def _any_ready(self) -> list[Replica]:
        while not (ready := [replica for replica in self._replicas if replica.is_ready]):
            if not (hopes := [replica.prepare() for replica in self._replicas if not replica.lost]):
                raise RinrError(str(self._replicas[0].lost))
            done, _ = await asyncio.wait(hopes, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        return ready


async def _all_of(jobs: Iterable[Awaitable[None]]) -> None:
    """Lets every job end before it raises, so that no server is left halfway through a change."""
    for outcome in await asyncio.gather(*jobs, return_exceptions=True):
        if outcome:
            raise outcome
