"""The Learning view: cycles and versions, and the tasks that conversations give."""

import asyncio

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from rinr.report import read_summary
from rinr.serving.pages.rendering import PageRoute, paged, rendered
from rinr.serving.records import Lesson, Release
from rinr.serving.service import Served
from rinr_core.harness_files import diff

TASKS_A_PAGE = 20

router = APIRouter(prefix="/learning", route_class=PageRoute)


@router.get("")
async def versions(service: Served, version: int | None = None) -> HTMLResponse:
    workspace, releases = service.workspace, service.releases
    chosen = workspace.release(version) if version else releases.canary or releases.live
    summary, changes = None, ""
    if chosen.gate and not chosen.cycle:  # it was offered by hand
        changes = diff(*(workspace.run.harness(r.harness) for r in (workspace.release(chosen.gate.against), chosen)))
    else:
        summary = await asyncio.to_thread(read_summary, workspace.run_of(chosen.cycle))
    return rendered(
        service,
        "versions",
        learning=service.learning,
        releases=releases,
        lessons=workspace.all(Lesson)[::-1],
        versions=workspace.all(Release)[::-1],
        chosen=chosen,
        summary=summary,
        changes=changes,
    )


@router.get("/tasks")
async def tasks(service: Served, page: int = 1) -> HTMLResponse:
    crops = sorted(await service.learning.crops(), key=lambda crop: (not crop.awaits_review, -crop.turn.started))
    waiting = sum(crop.awaits_review for crop in crops)
    return rendered(service, "tasks", count=len(crops), waiting=waiting, page=paged(crops, page, TASKS_A_PAGE))
