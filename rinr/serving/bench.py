"""A conversation's sandbox. It opens when code first runs, and its files outlast it."""

import filecmp
import re
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack
from pathlib import Path

from rinr.serving.files import Files
from rinr.serving.records import Use
from rinr_core.agent.sandbox.code_tools import Interpreters
from rinr_core.agent.sandbox.protocol import Ran, Sandbox, SandboxSettings
from rinr_core.records import WORK, Asset
from tasks_harbor.environments import opened, upload_tree
from tasks_harbor.grounds import OWN

USE = "cat /proc/[0-9]*/stat; grep -h VmHWM /proc/[0-9]*/status"
TICKS = re.compile(r"\) \w(?: -?\d+){10} (\d+) (\d+) (\d+) (\d+)")  # a process's own and its ended children's
TICKS_A_SECOND = 100


class Bench:
    def __init__(self, files: Files, settings: SandboxSettings) -> None:
        self._files, self._settings, self._stack = files, settings, AsyncExitStack()
        self._sandbox: Sandbox | None = None
        self._given: set[str] = set()
        self._ticks, self._use, self._has_run = 0, list[Use](), False
        self.interpreters, self.used_at = Interpreters(self), time.monotonic()

    @property
    def is_open(self) -> bool:
        return self._sandbox is not None

    def use(self) -> Use | None:
        """Since this was last asked."""
        uses, self._use = self._use, []
        return (
            Use(cpu_seconds=sum(u.cpu_seconds for u in uses), memory_mb=max(u.memory_mb for u in uses))
            if uses
            else None
        )

    async def run(self, script: str, seconds: float) -> Ran:
        sandbox, self._has_run = await self._ready(), True
        ran = await sandbox.run(script, seconds)
        report, before = (await sandbox.run(USE, 5)).output, self._ticks
        self._ticks = sum(int(ticks) for found in TICKS.findall(report) for ticks in found)
        peak = max(map(int, re.findall(r"VmHWM:\s*(\d{1,12}) kB", report)), default=0)
        self._use.append(Use(cpu_seconds=max(self._ticks - before, 0) / TICKS_A_SECOND, memory_mb=peak / 1024))
        return ran

    async def upload(self, files: Iterable[Asset], folder: str) -> None:
        await (await self._ready()).upload(files, folder)

    async def download(self, path: str, into: Path) -> None:
        await (await self._ready()).download(path, into)

    async def halt(self) -> None:
        if self._sandbox:
            await self._sandbox.halt()

    async def close(self) -> None:
        self._sandbox = None
        await self._stack.aclose()

    async def keep_results(self) -> None:
        """Those in the working folder that are not just as they were given."""
        self.used_at = time.monotonic()
        if not self._has_run:
            return
        with tempfile.TemporaryDirectory(dir=self._files.folder) as scratch:
            await self.download(WORK, Path(scratch))
            (work := Path(scratch + WORK)).mkdir(exist_ok=True)
            for asset in self._files.given():
                if (copy := work / asset.name).is_file() and filecmp.cmp(copy, str(asset.content), shallow=False):
                    copy.unlink()
            if self._files.results.exists():
                shutil.move(self._files.results, scratch)
            work.rename(self._files.results)
        self._has_run = False

    async def _ready(self) -> Sandbox:
        is_new = not self._sandbox
        sandbox = self._sandbox or (await self._stack.enter_async_context(opened(OWN, self._settings))).sandbox
        if new := [asset for asset in self._files.given() if is_new or asset.name not in self._given]:
            await sandbox.upload(new, WORK)
            self._given |= {asset.name for asset in new}
        if is_new:
            self._files.results.mkdir(parents=True, exist_ok=True)
            await upload_tree(sandbox, self._files.results, WORK)
        self._sandbox = sandbox  # only now, or a stop in between would lose the earlier results
        return sandbox
