"""Bubblewrap as an environment for Harbor itself, which then needs no Docker:

harbor run -p BUNDLE -a AGENT -e tasks_harbor.bubblewrap_environment:Environment
"""

import shutil
import tempfile
from pathlib import Path, PurePosixPath

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.models.task.config import NetworkMode

from rinr_core.agent.sandbox import bubblewrap
from rinr_core.agent.sandbox.protocol import DATA, SandboxSettings
from rinr_core.records import Asset
from tasks_harbor.environments import Definition, beyond_bubblewrap, built, upload_tree

NO_LIMIT_SECONDS = 86_400  # Harbor keeps each phase's own time


class Environment(BaseEnvironment):
    @staticmethod
    def type() -> str:
        return "bubblewrap"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(disable_internet=True)

    @property
    def _definition(self) -> Definition:
        config = self.task_env_config.model_dump(mode="json", exclude={"env"})
        return Definition(self.environment_dir, config, self._enable_environment_dir_upload)

    def _validate_definition(self) -> None:
        if problem := bubblewrap.problem() or beyond_bubblewrap(self._definition):
            raise ValueError(f"{self.environment_name} cannot run under bubblewrap: {problem}")

    async def start(self, force_build: bool) -> None:
        data = {m["target"].removeprefix(f"{DATA}/"): m["source"] for m in self._mounts if m.get("read_only")}
        memory = {"memory_mb": self.task_env_config.memory_mb} if self.task_env_config.memory_mb else {}
        settings = SandboxSettings.model_validate({"data": data, **memory})
        self._sandbox = bubblewrap.Bubblewrap(settings, self.network_policy.network_mode == NetworkMode.PUBLIC)
        self._place = await built(self._sandbox, self._definition)
        await self.exec("mkdir -p /logs/agent /logs/verifier /logs/artifacts")

    async def stop(self, delete: bool) -> None:
        if sandbox := getattr(self, "_sandbox", None):
            await sandbox.close()

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,  # the sandbox has one user
    ) -> ExecResult:
        script = self._place._replace(folder=cwd or self._place.folder).script(command, self._merge_env(env))
        ran = await self._sandbox.run(script, timeout_sec or NO_LIMIT_SECONDS)
        if ran.status is None:
            raise RuntimeError(f"The command was stopped because {ran.output}.")
        return ExecResult(stdout=ran.output, stderr="", return_code=ran.status)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        target = PurePosixPath(target_path)
        await self._sandbox.upload([Asset(name=target.name, content=Path(source_path))], str(target.parent))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await upload_tree(self._sandbox, Path(source_dir), target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        with tempfile.TemporaryDirectory() as staged:
            await self._sandbox.download(source_path, Path(staged))
            Path(target_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path(staged, PurePosixPath(source_path).name), target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        with tempfile.TemporaryDirectory() as staged:
            await self._sandbox.download(source_dir, Path(staged))
            shutil.copytree(Path(staged, PurePosixPath(source_dir).name), target_dir, symlinks=True, dirs_exist_ok=True)
