"""The web application, and the server that runs it."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from rinr.serving.api import api
from rinr.serving.desk import Busy
from rinr.serving.guard import Guard, refusal
from rinr.serving.openai_api import v1
from rinr.serving.pages import pages
from rinr.serving.service import Service
from rinr.serving.workspace import Conflict, NotFound
from rinr_core.errors import BadInput, RinrError

STATUSES = {NotFound: 404, Conflict: 409, Busy: 429, BadInput: 400, RinrError: 500}
GRACE_SECONDS = 2  # for open streams, when the server stops


def application(service: Service, token: str) -> Guard:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await service.recover()
        tending = asyncio.create_task(service.tend())
        yield
        tending.cancel()
        await service.desk.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None)  # its pages of docs would come from a CDN
    app.state.service = service
    for router in (v1, api, pages):
        app.include_router(router)
    for kind in (RinrError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refused)
    return Guard(app, token, service.desk.settings)


async def _refused(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:])) or "the request"
        return refusal(400, f"{place}: {first['msg'].removeprefix('Value error, ')}.".encode(errors="replace").decode())
    return refusal(next(status for kind, status in STATUSES.items() if isinstance(error, kind)), str(error))


def listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise BadInput(f"Cannot listen on {host}, port {port}: {error}. Choose another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a token may wait 40 ms for the one before
    return listener


def serve(service: Service, token: str, listener: socket.socket) -> None:
    # No log of requests, as the first holds the token.
    settings = uvicorn.Config(
        application(service, token),
        log_level="warning",
        access_log=False,
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    uvicorn.Server(settings).run([listener])
