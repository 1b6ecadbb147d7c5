"""A token sampler over vLLM servers.

Every batch has an event loop of its own, and none runs during an update. So the servers are driven from a loop in a
thread of ours, which goes on bringing back a failed one in the meantime.
"""

import asyncio
import os
import resource
import shutil
import threading
from collections.abc import Coroutine, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

from rinr_core.errors import BadInput, Fault
from rinr_core.files import seed_from
from rinr_core.models.protocols import Completion, Heard, Sampling
from rinr_core.models.vllm.adapters import Adapters
from rinr_core.models.vllm.api import Api
from rinr_core.models.vllm.full_weights import FullWeights
from rinr_core.models.vllm.launch import Served, cpu_server, gpu_servers
from rinr_core.models.vllm.pool import Pool, Request
from rinr_core.models.vllm.replica import Replica
from rinr_core.models.vllm.server import Server
from rinr_core.models.vllm.settings import VllmSettings, is_installed
from rinr_core.models.vllm.staging import Weights, stage

OPEN_FILES = 10240  # each request holds a socket, and the usual limit is 1,024
STREAMED_TOKENS = 16
DELAYED = "a vLLM server's outage took up the episode's time"

# An episode is a task, so each has its own.
_opening: ContextVar[tuple[int, ...]] = ContextVar("opening", default=())


class Vllm:
    def __init__(
        self,
        settings: VllmSettings,
        base: str,
        config: Any,
        dtype: str,
        context: int,
        lora_rank: int | None,
        device: str,
        trainers: int,
        logs: Path,
    ) -> None:
        """`config` is the checkpoint's own, as AutoConfig reads it. The `trainers` use the first GPUs, one each."""
        self._settings, self._device, self._trainers, self._logs = settings, device, trainers, logs
        self._served = Served(base, dtype, context, lora_rank, has_vision=hasattr(config, "vision_config"))
        self._scratch = logs.resolve() / "staged"
        self._weights: Weights | None = None

    def __enter__(self) -> Self:
        _allow_many_sockets()
        with ExitStack() as stack:
            shutil.rmtree(self._scratch, ignore_errors=True)  # left by a run that was killed
            self._scratch.mkdir(parents=True)
            stack.callback(shutil.rmtree, self._scratch, ignore_errors=True)

            self._loop = asyncio.new_event_loop()
            stack.callback(self._loop.close)
            (thread := threading.Thread(target=self._loop.run_forever, name="vllm", daemon=True)).start()
            stack.callback(thread.join)
            stack.callback(self._loop.call_soon_threadsafe, self._loop.stop)

            self._servers = [] if self._settings.urls else self._planned_servers()
            self._pool = Pool(self._replicas())
            stack.callback(lambda: self._wait_for(self._pool.close()))
            self._free_gpu()
            self._wait_for(self._pool.start())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def replicas(self) -> int:
        return len(self._settings.urls or self._servers)

    def serve(self, weights: Path | None) -> None:
        """Sample from this adapter or whole model from now on, or from the base. Nothing may be in flight."""
        before, self._weights = self._weights, stage(weights, self._served, self._scratch) if weights else None
        self._free_gpu()
        self._wait_for(self._pool.serve(self._weights))
        if before and before.folder.parent == self._scratch:
            shutil.rmtree(before.folder)

    def clear(self) -> None:
        """Leave a shared GPU to the trainer, until the next `serve` or `sample`."""
        self._wait_for(self._pool.sleep())

    async def sample(
        self, prompt: Sequence[int], sampling: Sampling, stop_ids: frozenset[int], heard: Heard | None = None
    ) -> Completion:
        """Whoever listens gets a few tokens at a time. The server has the prompt cached for the next few."""
        if not heard:
            return await self._sample(prompt, sampling, stop_ids)
        ids, logprobs = whole = Completion([], [])
        while len(ids) < sampling.max_tokens and stop_ids.isdisjoint(ids[-1:]):
            count, seed = min(STREAMED_TOKENS, sampling.max_tokens - len(ids)), seed_from(sampling.seed, len(ids))
            piece = await self._sample([*prompt, *ids], Sampling(count, sampling.temperature, seed), stop_ids)
            ids += piece.ids
            logprobs += piece.logprobs
            heard(piece.ids)
        return whole

    async def _sample(self, prompt: Sequence[int], sampling: Sampling, stop_ids: frozenset[int]) -> Completion:
        """An episode's clock runs on during an outage, so one that lost much time gets a Fault and starts anew."""
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError  # what was turned into a Fault below was no time limit
        request = Request(ids := tuple(prompt), sampling, stop_ids, _group_of(ids))
        try:
            completion = await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(self._pool.sample(request), self._loop)
            )
        except asyncio.CancelledError:
            if request.is_delayed:  # the agent loop would blame the policy
                raise Fault(DELAYED) from None
            raise
        if not completion:
            raise Fault(DELAYED)
        return completion

    def _wait_for(self, work: Coroutine[Any, Any, None]) -> None:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            future.result()
        finally:
            future.cancel()  # on Ctrl-C

    def _planned_servers(self) -> list[Server]:
        if self._device != "cuda":
            return [cpu_server(self._settings, self._served, self._logs)]
        import torch

        return gpu_servers(self._settings, self._served, self._logs, self._trainers, torch.cuda.device_count())

    def _replicas(self) -> list[Replica]:
        settings, served, on_cpu, broadcasts = self._settings, self._served, self._device != "cuda", None
        if not served.lora_rank and not on_cpu and is_installed():
            from rinr_core.models.vllm.nccl import Broadcasts

            broadcasts = Broadcasts()
            if self._servers:
                os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")  # where TRL listens for the servers

        def replica(url: str, key: str | None, server: Server | None) -> Replica:
            # The CPU build crashes on a seeded request whose prompt it takes in more than one step.
            api = Api(url, key, settings.seconds, takes_seeds=not on_cpu)
            if served.lora_rank:
                return Replica(api, Adapters(api, served, self._scratch), served, settings.retries, server)
            return Replica(api, FullWeights(api, broadcasts, bool(server), on_cpu), served, settings.retries, server)

        if self._servers:
            return [replica("", server.key, server) for server in self._servers]
        if settings.key_env and not os.environ.get(settings.key_env):
            raise BadInput(f"vllm.key_env names the variable {settings.key_env}, which is not set.")
        return [replica(url, settings.key_env and os.environ[settings.key_env], None) for url in settings.urls]

    def _free_gpu(self) -> None:
        """Torch keeps the memory that an update has freed, and a server on the same GPU needs it."""
        if any(server.shares_gpu for server in self._servers):
            import torch

            torch.cuda.empty_cache()


def _group_of(prompt: tuple[int, ...]) -> int:
    """The same for every turn of an episode, and for all episodes that open alike."""
    if not (opening := _opening.get()) or prompt[: len(opening)] != opening:
        _opening.set(opening := prompt)
    return hash(opening)


def _allow_many_sockets() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < OPEN_FILES:  # "no limit" is negative on Linux
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, OPEN_FILES) if hard > 0 else OPEN_FILES, hard))
