"""What a request must pass: this host, this origin, the token, and the limits on rate and size."""

import hmac
import time

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rinr.serving.settings import ServeSettings

LOOPBACK = ("localhost", "127.0.0.1", "::1")
MAX_JSON_MB = 32  # an API client's images come inside it
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with none at all, a browser would not name the origin of our own requests
    "Cache-Control": "no-store",
}
KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(status: int, message: str) -> dict[str, object]:
    """In the shape that OpenAI's clients read."""
    kind = KINDS.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def refusal(status: int, message: str) -> Response:
    return JSONResponse(error_body(status, message), status, {"Retry-After": "1"} if status == 429 else None)


class Guard:
    def __init__(self, app: ASGIApp, token: str, settings: ServeSettings) -> None:
        self._app, self._token, self._settings = app, token, settings
        self._hosts = {*LOOPBACK, *map(str.lower, settings.hosts)}
        self._allowance, self._counted = float(settings.requests_a_minute), time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request, received = Request(scope), 0
        megabytes = self._settings.upload_mb if request.method == "PUT" else MAX_JSON_MB
        too_large = f"{'An upload' if request.method == 'PUT' else 'A request'} can have {megabytes} MB at most."

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > megabytes * 2**20:
                raise HTTPException(413, too_large)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        answer = self._answer(request)
        if not answer and int(request.headers.get("content-length", 0)) > megabytes * 2**20:
            answer = refusal(413, too_large)
        await (answer or self._app)(scope, counted, with_headers)

    def _answer(self, request: Request) -> Response | None:
        """None lets the request through."""
        headers, host = request.headers, request.headers.get("host", "").lower()
        if (host if host.endswith("]") else host.rsplit(":", 1)[0]).strip("[]") not in self._hosts:
            return refusal(403, "This server does not answer to that host name. Add it to serve.hosts.")
        is_visit = request.method == "GET" and headers.get("sec-fetch-mode", "navigate") == "navigate"
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_visit
        if is_foreign or headers.get("origin", f"//{host}").lower().partition("//")[2] != host:
            return refusal(403, "Pages from other origins cannot use this server.")
        cookie = f"rinr-{host.rpartition(':')[2].strip('[]')}"  # a browser shares cookies between ports
        if is_visit and self._is_token(request.query_params.get("token")):
            response = RedirectResponse("/", 303)
            response.set_cookie(cookie, self._token, httponly=True, samesite="lax")
            return response
        bearer = headers.get("authorization", "").partition(" ")[2]
        if not self._is_token(bearer) and not self._is_token(request.cookies.get(cookie)):
            if "text/html" in headers.get("accept", ""):
                return PlainTextResponse("Open the address that rinr serve printed. It holds the token.", 401)
            return refusal(401, "Give the token that rinr serve printed as the API key.")
        if request.method != "GET" and not self._is_allowed():
            return refusal(429, f"More than {self._settings.requests_a_minute} requests a minute. Try again soon.")
        return None

    def _is_token(self, given: str | None) -> bool:
        return hmac.compare_digest((given or "").encode(), self._token.encode())

    def _is_allowed(self) -> bool:
        rate, now = self._settings.requests_a_minute, time.monotonic()
        self._allowance, self._counted = min(self._allowance + (now - self._counted) * rate / 60, rate), now
        is_allowed = self._allowance >= 1
        self._allowance -= is_allowed
        return is_allowed
