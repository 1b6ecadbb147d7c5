"""The workspace's pages. The server renders them; one script acts through /api, and then fetches the page again."""

from importlib.resources import files

from fastapi import APIRouter, Response

from rinr.serving.pages import conversations, learning

STYLE = (files("rinr.report") / "base.css").read_bytes() + (files(__name__) / "static/style.css").read_bytes()
SCRIPT = (files(__name__) / "static/script.js").read_bytes()

pages = APIRouter()
pages.include_router(conversations.router)
pages.include_router(learning.router)


@pages.get("/style.css")
async def style() -> Response:
    return Response(STYLE, media_type="text/css")


@pages.get("/script.js")
async def script() -> Response:
    return Response(SCRIPT, media_type="text/javascript")
