"""The workspace as JSON, which its own pages use too. Every handler is a coroutine: the database is one thread's."""

from collections.abc import AsyncIterator

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import Field

from rinr.serving.desk import TITLE_CHARS
from rinr.serving.records import Conversation, Lesson, Opinion, Purged, Release, Turn
from rinr.serving.service import Served
from rinr_core.schema import Record

api = APIRouter(prefix="/api")


class Choices(Record):
    title: str = Field("", max_length=TITLE_CHARS)
    private: bool = False
    code: bool = False


class Said(Record):
    text: str


class Whole(Record):
    conversation: Conversation
    turns: list[Turn]
    files: list[str]


@api.get("/conversations")
async def conversations(service: Served) -> list[Conversation]:
    return service.workspace.conversations()


@api.post("/conversations", status_code=201)
async def start(service: Served, choices: Choices | None = None) -> Conversation:
    return service.desk.start(**(choices or Choices()).model_dump(exclude_unset=True))


@api.get("/conversations/{name}")
async def conversation(service: Served, name: str) -> Whole:
    files = [f"{folder}/{file}" for folder, inside in service.desk.files(name).listed().items() for file in inside]
    return Whole(conversation=service.workspace.conversation(name), turns=service.desk.turns(name), files=files)


@api.patch("/conversations/{name}")
async def choose(service: Served, name: str, choices: Choices) -> Conversation:
    if "private" in choices.model_fields_set:
        service.keep_private(name, choices.private)
    return service.desk.change(name, **choices.model_dump(exclude_unset=True))


@api.delete("/conversations/{name}")
async def purge(service: Served, name: str) -> Purged:
    return await service.purge(name)


@api.post("/conversations/{name}/messages", status_code=202)
async def say(service: Served, name: str, said: Said) -> Turn:
    return service.desk.say(name, said.text).turn


@api.get("/conversations/{name}/events")
async def events(service: Served, name: str) -> StreamingResponse:
    service.workspace.conversation(name)

    async def lines() -> AsyncIterator[str]:
        async for turn in service.desk.watch(name):
            yield f"data: {turn.model_dump_json()}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


@api.post("/conversations/{name}/stop", status_code=204)
async def stop(service: Served, name: str) -> None:
    await service.desk.stop(service.workspace.conversation(name).id)


@api.patch("/conversations/{name}/turns/{number}")
async def opine(service: Served, name: str, number: int, opinion: Opinion) -> Turn:
    return service.desk.opine(name, number, opinion)


@api.put("/conversations/{name}/files/uploads/{file}", status_code=201)
async def upload(service: Served, name: str, file: str, request: Request) -> dict[str, str]:
    return {"name": await service.desk.upload(name, file, request.stream())}


@api.delete("/conversations/{name}/files/uploads/{file}", status_code=204)
async def withdraw(service: Served, name: str, file: str) -> None:
    service.desk.withdraw(name, file)


@api.get("/conversations/{name}/files/{file:path}")
async def download(service: Served, name: str, file: str) -> FileResponse:
    path = service.desk.files(name).find(file)
    return FileResponse(path, media_type="application/octet-stream", filename=path.name)


@api.get("/versions")
async def versions(service: Served) -> list[Release]:
    return service.workspace.all(Release)


@api.post("/versions/{number}/promote", status_code=204)
async def promote(service: Served, number: int) -> None:
    service.releases.promote(number)


@api.post("/versions/{number}/roll-back", status_code=204)
async def roll_back(service: Served, number: int) -> None:
    service.releases.roll_back(number)


@api.get("/cycles")
async def cycles(service: Served) -> list[Lesson]:
    return service.workspace.all(Lesson)


@api.post("/cycles", status_code=202)
async def learn(service: Served) -> None:
    service.learning.begin()
