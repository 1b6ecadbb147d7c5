"""vLLM's server with two additions. A script for vLLM's interpreter, which may not have rinr."""

import os
import secrets
from typing import Any


class KeyOnEveryRoute:
    """vLLM's own key leaves out the routes that load weights, and any local user can reach a loopback port."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._expected = f"Bearer {os.environ['VLLM_API_KEY']}".encode()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        given = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or secrets.compare_digest(given, self._expected):
            await self._app(scope, receive, send)
        else:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})


class CpuWorkerExtension:
    def repack_head(self: Any) -> None:
        """The CPU build multiplies by a packed copy of the output layer, which a reload leaves stale if it is tied."""
        for name, layer in self.get_model().named_modules():
            if name.endswith("lm_head"):
                layer.quant_method.process_weights_after_loading(layer)


if __name__ == "__main__":
    from vllm.entrypoints.launchers.api_server.entry import main

    main()
