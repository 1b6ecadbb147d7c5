"""What all pages have in common: the templates, the sidebar, paging, and the page for what is not there."""

import json
import math
import time
from collections.abc import Callable, Coroutine, Sequence
from itertools import islice
from typing import Any, NamedTuple

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from jinja2 import PackageLoader

from rinr.report import html_templates
from rinr.science.brevity import counted
from rinr.serving.pages.prose import prose
from rinr.serving.service import Service
from rinr.serving.workspace import NotFound
from rinr_core.agent.sandbox.code_tools import LANGUAGES
from rinr_core.errors import BadInput

IN_SIDEBAR = 30


class Paged(NamedTuple):
    items: Sequence[Any]
    number: int
    last: int


def paged(items: Sequence[object], number: int, size: int) -> Paged:
    """A page past the end is the last, since a list may shrink under its reader."""
    last = max(math.ceil(len(items) / size), 1)
    number = min(max(number, 1), last)
    return Paged(items[(number - 1) * size : number * size], number, last)


def rendered(service: Service, template: str, status: int = 200, /, **context: object) -> HTMLResponse:
    latest = list(islice(service.workspace.latest_conversations(), IN_SIDEBAR + 1))
    sidebar = {"latest": latest[:IN_SIDEBAR], "has_more": len(latest) > IN_SIDEBAR}
    return HTMLResponse(templates.get_template(f"{template}.html.jinja").render(sidebar | context), status)


class PageRoute(APIRoute):
    """A person who follows an old link gets a page, and not JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except BadInput as error:
                status = 404 if isinstance(error, NotFound) else 400
                return rendered(request.app.state.service, "problem", status, problem=str(error))

        return handle_or_explain


def _ago(moment: float) -> str:
    for unit, seconds in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if (count := int((time.time() - moment) / seconds)) > 0:
            return f"{counted(count, unit)} ago"
    return "just now"


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def _sentence(text: str) -> str:
    """Jinja's capitalize would lower all the rest."""
    return text[:1].upper() + text[1:]


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


templates = html_templates(PackageLoader("rinr.serving.pages"))
templates.filters.update(
    prose=prose, ago=_ago, duration=_duration, sentence=_sentence, as_text=_as_text, counted=counted
)
templates.tests["code"] = lambda step: step.by == "model" and (step.name in LANGUAGES or bool(step.use))
