"""vLLM's server, with a key on every route. A script for vLLM's interpreter, which may not have rinr.

vLLM's own key leaves out the routes that load weights and call workers, and any local user can reach a loopback port.
"""

import os
import secrets
from typing import Any


class KeyOnEveryRoute:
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


if __name__ == "__main__":
    from vllm.entrypoints.launchers.api_server.entry import main

    main()
