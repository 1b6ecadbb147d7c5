"""A conversation's files: what was uploaded, and what the harness and the agent have made."""

import os
import re
import tempfile
from collections.abc import AsyncIterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from rinr.serving.workspace import NotFound
from rinr_core.errors import BadInput
from rinr_core.records import Asset

MAX_NAME_BYTES, MAX_UPLOADS = 200, 200


@dataclass(frozen=True)
class Files:
    folder: Path

    @property
    def uploads(self) -> Path:
        """As they came. The agent works on copies."""
        return self.folder / "uploads"

    @property
    def derived(self) -> Path:
        return self.folder / "derived"

    @property
    def results(self) -> Path:
        return self.folder / "results"

    def given(self) -> list[Asset]:
        """What the agent finds in its working folder at first."""
        return [Asset(name=name, content=path) for name, path in (_in(self.derived) | _in(self.uploads)).items()]

    def listed(self) -> dict[str, dict[str, Path]]:
        return {folder.name: _in(folder) for folder in (self.results, self.uploads, self.derived)}

    def find(self, name: str) -> Path:
        """By a name such as results/plot.png."""
        folder, _, rest = name.partition("/")
        if not (path := self.listed().get(folder, {}).get(rest)):
            raise NotFound("There is no such file.")
        return path

    async def receive(self, name: str, content: AsyncIterable[bytes]) -> str:
        """Its name, which is changed if that is taken or could not be a file's."""
        given = Path(re.sub(r"[\x00-\x1f\x7f/\\]", "_", name).lstrip(". -") or "upload")
        if len(str(given).encode()) > MAX_NAME_BYTES:
            raise BadInput(f"A file's name can have {MAX_NAME_BYTES} bytes at most. Rename it.")
        if len(_in(self.uploads)) >= MAX_UPLOADS:
            raise BadInput(f"A conversation takes {MAX_UPLOADS} uploads at most. Put many files in one archive.")
        self.uploads.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.folder) as partial:
            async for piece in content:
                partial.write(piece)
            partial.flush()
            stem, dot, suffixes = given.name.partition(".")
            names = (f"{stem}{f'-{number}' * (number > 1)}{dot}{suffixes}" for number in count(1))
            free = next(name for name in names if not (self.uploads / name).exists())
            os.link(partial.name, self.uploads / free)
        return free


def _in(folder: Path) -> dict[str, Path]:
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    # Code can leave links, and names that are no text.
    return {
        name: path for name, path in found.items() if path.is_file() and not path.is_symlink() and name.isprintable()
    }
