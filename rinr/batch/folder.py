"""The batch folder: who owns it, and where each thing lies in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from rinr.batch.grid import Job
from rinr_core.errors import BadInput
from rinr_core.files import write_text
from rinr_core.store import LOCK, RunStore


class BatchFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.marker = path / ".batch"
        self.jobs_csv = path / "jobs.csv"
        self.means_csv = path / "means.csv"
        self.json = path / "batch.json"

    def run(self, job: Job) -> RunStore:
        return RunStore(self.path / job.name)

    def config(self, job: Job) -> Path:
        return self.path / f"{job.name}.yaml"

    def log(self, job: Job) -> Path:
        return self.path / f"{job.name}.log"

    def check(self) -> None:
        if self.path.exists() and (not self.path.is_dir() or (any(self.path.iterdir()) and not self.marker.exists())):
            raise BadInput(f"{self.path} exists and is not a batch folder. Choose another --out.")

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.marker.touch()
        except OSError as error:
            raise BadInput(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from error

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Be the only one to run the whole batch. The old tables go, since their results may not hold any more."""
        try:
            lock = FileLock(self.path / LOCK).acquire(timeout=0)
        except Timeout as error:
            raise BadInput(f"Another batch is running in {self.path}.") from error
        with lock:
            for table in (self.jobs_csv, self.means_csv, self.json):
                table.unlink(missing_ok=True)
            yield

    def save_config(self, job: Job) -> None:
        """Without the defaults: a run adapts some settings to its tasks, unless they are given."""
        write_text(self.config(job), yaml.safe_dump(job.config.model_dump(mode="json", exclude_unset=True)))
