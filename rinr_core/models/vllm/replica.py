"""One server: kept on the current weights, watched while it works, and brought back when it fails."""

import asyncio
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from rinr_core.errors import BadInput, RinrError
from rinr_core.models.protocols import Completion, Sampling
from rinr_core.models.vllm.api import Api, Model, Outage
from rinr_core.models.vllm.launch import Served
from rinr_core.models.vllm.server import Server
from rinr_core.models.vllm.staging import Weights

POLL_SECONDS = 1.0
START_SECONDS = 1800  # a first start compiles kernels
log = logging.getLogger(__name__)


class Loader(Protocol):
    """How weights reach a server."""

    model: str  # the name to sample from

    async def check(self, base: Model) -> None:
        """Called for a server that is new or may have restarted."""

    async def load(self, weights: Weights | None) -> None: ...

    async def confirm(self) -> None:
        """Raises if the completion just made may have come from other weights."""


class Replica:
    def __init__(self, api: Api, loader: Loader, served: Served, retries: int, server: Server | None) -> None:
        self._api, self._loader, self._served, self._retries, self._server = api, loader, served, retries, server
        self.weights: Weights | None = None
        self.is_ready = False
        self.lost: RinrError | None = None  # why it was given up
        self._outage: Outage | None = None  # the one that it has yet to come back from
        self._outages = 0
        self._is_asleep = self._was_fit = False
        self._requests: set[asyncio.Timeout] = set()
        self._heard = time.monotonic()  # when it last made a token, or had nothing to do
        self._preparing: asyncio.Task[None] | None = None
        self._watching: asyncio.Task[None] | None = None

    @property
    def load(self) -> int:
        return len(self._requests)

    @property
    def silence(self) -> float:
        return time.monotonic() - self._heard

    async def start(self) -> None:
        try:
            if self._server:
                await self._come_back()
            await self._check()
        except Outage as outage:
            if self._server:
                raise RinrError(f"vLLM did not start: {outage}.\n{self._server.diagnosis()}") from outage
            raise BadInput(f"vllm.urls: no vLLM server works at {self._api.url}: {outage}.") from outage
        self._was_fit = True
        self._watching = asyncio.create_task(self._watch())
        await self.prepare()

    async def serve(self, weights: Weights | None) -> None:
        if not self._outage:
            self._outages = 0
        if self._preparing and self._preparing.done():
            self._preparing.exception()  # any concerned the last weights, whose folder may have gone since
            self._preparing = None
        self.weights, self.is_ready = weights, False
        await self.prepare()

    def prepare(self) -> asyncio.Task[None]:
        """Ends once it is ready or lost. An error that no retry would mend stays in the task, for all who wait."""
        if not self._preparing or (self._preparing.done() and not self._preparing.exception()):
            self._preparing = asyncio.create_task(self._prepare())
        return self._preparing

    async def complete(self, prompt: Sequence[int], sampling: Sampling, stop_ids: frozenset[int]) -> Completion:
        if not self._requests:
            self._heard = time.monotonic()
        try:
            async with asyncio.timeout(None) as request:  # which `_fail` sets off
                self._requests.add(request)
                completion = await self._api.complete(self._loader.model, prompt, sampling, stop_ids)
                await self._loader.confirm()
        except TimeoutError as error:
            raise Outage("it failed during the request") from error
        except Outage as outage:
            self._requests.discard(request)
            self._fail(outage)
            raise
        finally:
            self._requests.discard(request)
        self._heard = time.monotonic()
        return completion

    async def sleep(self) -> None:
        """If it shares a GPU with the trainer, move its weights to the RAM and drop its cache."""
        if not self._server or not self._server.shares_gpu or self._is_asleep or self.lost:
            return
        await self.prepare()
        self.is_ready, self._is_asleep = False, True
        try:
            await self._api.send("/sleep?level=1", {})
        except Outage as outage:
            await self._note(outage)  # which stops it, and so frees the memory just as well

    async def close(self) -> None:
        tasks = [task for task in (self._preparing, self._watching) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        try:
            if self._server:
                await self._server.stop()
            elif self._was_fit:
                await self._loader.load(None)
        except (Outage, BadInput) as error:
            log.warning("The vLLM server at %s may still hold this run's weights: %s", self._api.url, error)
        finally:
            await self._api.close()

    async def _prepare(self, outage: Outage | None = None) -> None:
        if outage:
            await self._note(outage)
        while not self.is_ready and not self.lost:
            try:
                if self._outage:
                    await self._come_back()
                    await self._check()
                elif self._is_asleep:
                    await self._api.send("/wake_up", {})
                self._outage, self._is_asleep = None, False
                await self._loader.load(weights := self.weights)
                self.is_ready = weights == self.weights
            except Outage as again:
                await self._note(again)

    def _fail(self, outage: Outage) -> None:
        """Take its requests away from it, and begin to bring it back."""
        if self.is_ready:
            self.is_ready = False
            for request in self._requests:
                request.reschedule(0)
            self._preparing = asyncio.create_task(self._prepare(outage))

    async def _note(self, outage: Outage) -> None:
        self._outage, self._outages = outage, self._outages + 1
        report = f"The vLLM server at {self._api.url} failed: {outage}."
        if self._server:
            await self._server.stop()
            report += f"\n{self._server.diagnosis()}"
        if self._outages > self._retries:
            self.lost = RinrError(f"{report}\nIt was given up after {self._retries} retries (vllm.retries).")
        log.warning("%s", self.lost or f"{report} Trying it again.")

    async def _come_back(self) -> None:
        if self._server:
            self._api.url = await self._server.start()
        deadline = time.monotonic() + (START_SECONDS if self._server else self._api.seconds)
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if self._server:
                self._server.require_running()
            try:
                await self._api.send("/health")
                return
            except Outage:
                if time.monotonic() > deadline:
                    raise

    async def _check(self) -> None:
        api, served = self._api, self._served
        base = await api.base_model()
        if not any(name and Path(name).resolve() == Path(served.base).resolve() for name in (base.id, base.root)):
            remedy = f"Start it with that model or, if the two are the same, with --served-model-name {served.base}"
            raise api.unfit(f"serves {base.root}, not {served.base}", remedy)
        if (base.max_model_len or 0) < served.context:
            remedy = f"Start it with --max-model-len {served.context}, or lower model.max_context"
            raise api.unfit(f"has a context of {base.max_model_len} tokens", remedy)
        if not await api.tokens_made():
            raise api.unfit("does not count its tokens, so a hang would not show", "Drop its --disable-log-stats")
        await self._loader.check(base)
        # The only token allowed is certain, unless log-probabilities are taken before sampling shapes them.
        if abs((await api.probe(base.id, allowed_token_ids=[0])).logprobs[0]) > 1e-4:
            problem = "does not give log-probabilities at the sampling temperature"
            raise api.unfit(problem, "Start it with --logprobs-mode processed_logprobs")

    async def _watch(self) -> None:
        """A busy server keeps making tokens, however long one request waits. A hung one makes none."""
        before = None
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if not self._requests or self.silence < POLL_SECONDS:
                continue
            watched = self._preparing
            try:
                if (made := await self._api.tokens_made()) != before:
                    before, self._heard = made, time.monotonic()
                if self.silence > self._api.seconds:
                    raise Outage(f"it made no token in {self._api.seconds:g} seconds (vllm.seconds)")
            except Outage as outage:
                if self._preparing is watched:  # or else the news is from before it came back
                    self._fail(outage)
