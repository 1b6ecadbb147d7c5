"""All that a person or a client can do with conversations. An answer goes on whether or not anyone is watching."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from rinr.serving.answering import Agent, Answering
from rinr.serving.bench import Bench
from rinr.serving.files import Files
from rinr.serving.models import Models
from rinr.serving.records import Conversation, Memory, Opinion, Status, Turn
from rinr.serving.releases import Releases
from rinr.serving.settings import ServeSettings
from rinr.serving.workspace import Conflict, NotFound, Workspace
from rinr_core.agent.history import add_request
from rinr_core.errors import BadInput, RinrError
from rinr_core.files import clean_text
from rinr_core.models.protocols import Sampling
from rinr_core.records import Message, Trajectory
from tasks_harbor.grounds import Grounds

MAX_MESSAGE_CHARS, TITLE_CHARS = 200_000, 80
IDLE_SECONDS = 600  # after which a sandbox is closed

log = logging.getLogger(__name__)


class Busy(RinrError):
    pass


class _Running(NamedTuple):
    answering: Answering
    work: asyncio.Task[Trajectory]
    ending: asyncio.Task[None]  # sees the work through, and is never cancelled


@dataclass
class Desk:
    workspace: Workspace
    releases: Releases
    models: Models
    grounds: Grounds
    settings: ServeSettings
    short_answers: bool
    code: bool  # whether a new conversation has a sandbox
    _running: dict[str, _Running] = field(default_factory=dict)
    _benches: dict[str, Bench] = field(default_factory=dict)
    _ending: Status = "stopped"  # of an answer that is cut short

    def __post_init__(self) -> None:
        self._harness = lru_cache(maxsize=16)(self.workspace.run.harness)
        for turn in self.workspace.running_turns():  # the last server was killed
            add_request(
                past := self.workspace.memory(turn.conversation).past, [Message(role="user", text=turn.request)]
            )
            with self.workspace.transaction():
                self.workspace.remember(turn.conversation, Memory(past=past))
                self.workspace.put(turn.model_copy(update={"status": "interrupted"}))

    def start(self, **given: Any) -> Conversation:
        defaults = {"id": secrets.token_hex(8), "version": self.releases.drawn().number, "code": self.code}
        conversation = Conversation.model_validate(defaults | given)
        self.workspace.put(conversation)
        return conversation

    def change(self, name: str, **changes: Any) -> Conversation:
        self.workspace.put(conversation := self.workspace.conversation(name).model_copy(update=changes))
        return conversation

    def files(self, name: str) -> Files:
        return Files(self.workspace.files_of(self.workspace.conversation(name).id))

    async def upload(self, name: str, file: str, content: AsyncIterable[bytes]) -> str:
        kept = await self.files(name).receive(file, content)
        self.change(name, pending=(*self.workspace.conversation(name).pending, kept))
        return kept

    def withdraw(self, name: str, file: str) -> None:
        if file not in (pending := self.workspace.conversation(name).pending):
            raise Conflict("Only an upload that has not been sent can be taken back. To be rid of it, purge.")
        self.change(name, pending=tuple(other for other in pending if other != file))
        (self.files(name).uploads / file).unlink()

    def check(self, text: str, has_files: bool) -> None:
        """That a message can be taken now."""
        if len(text) > MAX_MESSAGE_CHARS:
            raise BadInput(f"A message can have {MAX_MESSAGE_CHARS:,} characters at most. Upload it as a file.")
        if not text and not has_files:
            raise BadInput("The message is empty.")
        if len(self._running) >= self.settings.at_once:
            raise Busy(f"{self.settings.at_once} answers are under way, which is serve.at_once. Try again soon.")

    def say(self, name: str, text: str, **sampling: Any) -> Answering:
        """The message is stored by the time that this returns."""
        workspace, conversation, text = self.workspace, self.workspace.conversation(name), clean_text(text).strip()
        if name in self._running:
            raise Conflict("The last message is still being answered. Wait for that, or stop it.")
        self.check(text, bool(conversation.pending))
        release, earlier = workspace.release(conversation.version), workspace.turns(name)
        agent = Agent(
            self.models, workspace.weights_of(release), self._harness(release.harness), self.grounds, self.short_answers
        )
        usual = Sampling(self.grounds.limits.max_turn_tokens, self.settings.temperature, secrets.randbits(31))
        is_capped = (chosen := usual._replace(**sampling)).max_tokens < usual.max_tokens
        turn = Turn(
            conversation=name, number=len(earlier) + 1, text=text, files=conversation.pending, is_capped=is_capped
        )
        title = conversation.title or " ".join((text or turn.files[0])[:1000].split())[:TITLE_CHARS]
        with workspace.transaction():
            workspace.put(turn)
            workspace.put(conversation.model_copy(update={"title": title, "pending": (), "changed": turn.started}))
        files = Files(workspace.files_of(name))
        answering = Answering(
            agent,
            conversation,
            turn,
            earlier[-1].topic if earlier else "",
            workspace.memory(name).past,
            files,
            self._benches.setdefault(name, Bench(files, self.grounds.sandbox)),
            chosen,
            workspace.put,
        )
        work = asyncio.create_task(answering.answer())
        self._running[name] = _Running(answering, work, asyncio.create_task(self._see_through(answering, work)))
        return answering

    def is_answering(self, name: str) -> bool:
        return name in self._running

    def turns(self, name: str) -> list[Turn]:
        turns = self.workspace.turns(self.workspace.conversation(name).id)
        return [*turns[:-1], self._running[name].answering.now] if name in self._running else turns

    async def watch(self, name: str) -> AsyncIterator[Turn]:
        """The latest turn, until it has ended."""
        if name in self._running:
            async for turn in self._running[name].answering.changes():
                yield turn
        else:
            for turn in self.turns(name)[-1:]:
                yield turn

    def cut_short(self, answering: Answering) -> None:
        running = self._running.get(answering.turn.conversation)
        if running and running.answering is answering and not running.work.cancelling():
            running.work.cancel()

    async def stop(self, name: str) -> None:
        if running := self._running.get(name):
            self.cut_short(running.answering)
            await asyncio.shield(running.ending)

    def opine(self, name: str, number: int, opinion: Opinion) -> Turn:
        """Only the fields that were given change."""
        if not (turn := next((turn for turn in self.turns(name) if turn.number == number), None)):
            raise NotFound("There is no such turn.")
        if turn.status == "running":
            raise Conflict("That answer is not finished.")
        merged = turn.opinion.model_copy(update=opinion.model_dump(exclude_unset=True))
        self.workspace.put(turn := turn.model_copy(update={"opinion": merged}))
        self._take_stock(name)
        return turn

    async def close_sandbox(self, name: str) -> None:
        if bench := self._benches.pop(name, None):
            await bench.close()

    async def tidy(self) -> None:
        """Close the sandboxes that have long been idle, and the oldest of too many."""
        idle = sorted(self._benches.keys() - self._running.keys(), key=lambda name: -self._benches[name].used_at)
        recent = [name for name in idle if self._benches[name].used_at > time.monotonic() - IDLE_SECONDS]
        kept = [name for name in recent if self._benches[name].is_open][: self.grounds.sandbox.at_once]
        for bench in [self._benches.pop(name) for name in idle if name not in kept]:
            await bench.close()

    async def close(self) -> None:
        self._ending = "interrupted"
        await asyncio.gather(*map(self.stop, list(self._running)))
        await asyncio.gather(*map(self.close_sandbox, list(self._benches)))

    async def _see_through(self, answering: Answering, work: asyncio.Task[Trajectory]) -> None:
        name, ended = answering.turn.conversation, dict[str, Any]()
        try:
            trajectory = await work
            ended = {"status": trajectory.stop, **trajectory.model_dump(include={"generated", "compactions"})}
        except asyncio.CancelledError:
            ended = {"status": self._ending}
        except Exception as error:
            if not isinstance(error, RinrError):
                log.exception("An answer failed.")
            ended = {"status": "failed", "problem": str(error) or type(error).__name__}
        try:
            await answering.bench.keep_results()
        except (OSError, RinrError) as error:
            ended["problem"] = f"The files that the code made could not be kept: {error}"
        del self._running[name]
        answering.end(ended)
        with self.workspace.transaction():
            self.workspace.put(answering.turn)
            self.workspace.remember(name, Memory(past=answering.past))
        self._take_stock(name)

    def _take_stock(self, name: str) -> None:
        told = {turn.went_badly for turn in self.workspace.turns(name)} - {None}
        troubled = any(told) if told else None
        self.releases.review_canary(self.change(name, troubled=troubled, changed=time.time()).version)
