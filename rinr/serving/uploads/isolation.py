"""Files are parsed in a child process, so that a bomb or a parser's crash costs only that file's summary."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from rinr.serving.uploads.examined import Examined
from rinr.serving.uploads.readers import unread

SECONDS, MEMORY_BYTES, DERIVED_BYTES = 60, 2 * 2**30, 400 * 2**20
AT_ONCE = 4

# Thread stacks and an allocator's reserves would count against the child's memory.
_FRUGAL = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
_waiters = ThreadPoolExecutor(AT_ONCE, thread_name_prefix="uploads")


async def examine(path: Path, derived_folder: Path) -> Examined:
    """What the file holds, or why it cannot be read."""
    return await asyncio.wrap_future(_waiters.submit(_in_child, path.absolute(), derived_folder.absolute()))


def _in_child(path: Path, derived_folder: Path) -> Examined:
    derived_folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=derived_folder, prefix=".") as scratch:  # so that a failure leaves no half of a file
        limits = map(str, (SECONDS, MEMORY_BYTES, DERIVED_BYTES))
        try:
            child = subprocess.run(
                [sys.executable, "-P", "-m", "rinr.serving.uploads.child", str(path), scratch, *limits],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # a broken file can draw warnings without end
                env=os.environ | _FRUGAL,
                timeout=SECONDS,
                check=True,
            )
        except subprocess.TimeoutExpired:
            return unread(path, f"reading it took more than {SECONDS} seconds.")
        except subprocess.CalledProcessError as error:
            return unread(path, f"its reader stopped with status {error.returncode}. It may be damaged or too large.")
        examined = Examined.model_validate_json(child.stdout.splitlines()[-1])
        for name in examined.derived:
            Path(scratch, name).replace(derived_folder / name)
        return examined
