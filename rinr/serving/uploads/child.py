"""The process that reads one upload: PATH FOLDER SECONDS MEMORY_BYTES DERIVED_BYTES."""

import math
import resource
import sys
from contextlib import suppress
from pathlib import Path

from rinr.serving.uploads.readers import read


def main(path: str, folder: str, seconds: str, memory_bytes: str, derived_bytes: str) -> None:
    limits = {
        resource.RLIMIT_CPU: math.ceil(float(seconds)) + 1,  # ends it even if the server was killed
        resource.RLIMIT_DATA: int(memory_bytes),
        resource.RLIMIT_FSIZE: int(derived_bytes),
        resource.RLIMIT_CORE: 0,
    }
    for name, limit in limits.items():
        with suppress(ValueError):  # the system's own limit is lower
            resource.setrlimit(name, (limit, limit))
    sys.stdout.buffer.write(b"\n" + read(Path(path), Path(folder)).model_dump_json().encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
