"""Files on their way into and out of a sandbox. What comes out is the agent's, and is not trusted."""

import os
import shutil
import tarfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from rinr_core.records import Asset

MAX_DEPTH = 64


def pack(files: Iterable[Asset], path: Path) -> None:
    with tarfile.open(path, "w") as archive:
        for asset in files:
            with asset.open() as content:
                member = tarfile.TarInfo(asset.name)
                member.size, member.mode = content.seek(0, os.SEEK_END), asset.mode
                content.seek(0)
                archive.addfile(member, content)


def unpack(path: Path, into: Path, top: str) -> None:
    """Folders, plain files, and the links that stay inside `top`. An archive that is cut off gives what it has."""
    links = {}
    with suppress(tarfile.TarError), tarfile.open(path, "r:") as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if name.parts[:1] != (top,) or ".." in name.parts or len(name.parts) > MAX_DEPTH:
                continue
            with suppress(OSError):
                if member.isdir():
                    (into / name).mkdir(parents=True, exist_ok=True)
                elif member.issym() and len(name.parts) > 1:
                    links[into.resolve() / name] = member.linkname
                elif member.isreg() and not member.issparse() and (content := archive.extractfile(member)):
                    with (into / name).open("wb") as file:
                        shutil.copyfileobj(content, file)
                    (into / name).chmod(0o755 if member.mode & 0o100 else 0o644)
    # Last, so that nothing is written through one. A link to a link could be led anywhere by a later one.
    inside = into.resolve() / top
    for link, target in [(link, target) for link, target in links.items() if _is_plain(link, target, inside)]:
        with suppress(OSError):
            link.symlink_to(target)


def _is_plain(link: Path, target: str, inside: Path) -> bool:
    """Asked before any link exists, so that only a way through real folders counts."""
    try:
        is_relative = not target.startswith("/") and link.parent.is_dir()
        return is_relative and (link.parent / target).resolve(strict=True).is_relative_to(inside)
    except OSError:
        return False
