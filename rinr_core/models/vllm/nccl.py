"""Whole models from this process's GPU to a server's, through TRL's weight sync."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from trl.generation.vllm_client import VLLMClient

from rinr_core.models.vllm.api import Api, Outage
from rinr_core.models.vllm.server import free_port

DEVICE = "cuda:0"  # the first training process's


class _Client(VLLMClient):
    def __init__(self, api: Api) -> None:
        self._api = api
        super().__init__(api.url, group_port=free_port())

    def check_server(self, *_: object) -> None:
        """TRL calls this before its first request. The server is known to be up, but needs our key and no proxy."""
        self.session.trust_env = False
        self.session.headers.update(self._api.headers)


class Broadcasts:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()  # NCCL groups that work at once on one GPU can deadlock

    async def connect(self, api: Api) -> Any:
        """A channel to the server, or None if it has no NCCL engine."""
        config = (await api.ask(dict[str, Any], "/server_info?config_format=json"))["vllm_config"]
        if (config["weight_transfer_config"] or {}).get("backend") != "nccl":
            return None

        def opened() -> _Client:
            client = _Client(api)
            client.init_communicator(DEVICE)
            return client

        return await self._in_turn(opened, api.seconds)

    async def send(self, channel: Any, folder: Path, seconds: float) -> None:
        def broadcast() -> None:
            with channel.weight_update():
                for file in sorted(folder.glob("*.safetensors")):
                    tensors = load_file(file)  # mapped, so each is read only when its turn comes
                    kinds = [(key, str(t.dtype).removeprefix("torch."), list(t.shape)) for key, t in tensors.items()]
                    channel.update_named_params(kinds, ((key, t.to(DEVICE)) for key, t in tensors.items()))

        await self._in_turn(broadcast, seconds)

    async def _in_turn(self, work: Callable[[], Any], seconds: float) -> Any:
        outcome = Future[Any]()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:  # TRL raises plain ones
                outcome.set_exception(Outage(f"TRL's weight sync failed: {error}"))

        async with self._turn:
            # Not an executor's thread: NCCL waits for a dead peer for ever, and Python would wait for that thread.
            threading.Thread(target=run, daemon=True).start()
            with suppress(TimeoutError):
                return await asyncio.wait_for(asyncio.wrap_future(outcome), seconds)
        raise Outage(f"TRL's weight sync did not end in {seconds:g} seconds")
