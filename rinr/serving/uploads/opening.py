"""Text files, which may be gzipped."""

import gzip
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TextIO

from rinr_core.files import text_file


def suffix_of(path: Path) -> str:
    """In lower case, and under any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_text(path: Path) -> AbstractContextManager[TextIO]:
    return gzip.open(path, "rt", encoding="utf-8-sig") if is_gzipped(path) else text_file(path)
