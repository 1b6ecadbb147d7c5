"""A real Ray cluster on loopback."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from rinr_core.models.vllm.server import free_port

RAY = Path(sys.executable).with_name("ray")
SMALL_NODE = ["--object-store-memory=80000000", "--min-worker-port=0", "--max-worker-port=0", "--num-gpus=0"]


@pytest.fixture(scope="session")
def cluster():
    """A head that takes no jobs, and two worker nodes with a core each. Only the nodes have the key."""
    # Told to use 127.0.0.1, Ray takes the machine's outward address if there is one.
    if any(stats.isup for name, stats in psutil.net_if_stats().items() if name != "lo"):
        pytest.fail("Run this with `scripts/test ray`, which gives it a network with nothing but loopback.")
    port, key = free_port(), secrets.token_hex()
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in {"AUTH_TOKEN": secrets.token_hex(), "USAGE_STATS_ENABLED": "0", "TMPDIR": home}.items():
            patch.setenv(f"RAY_{name}", str(value))

        def start(*options):
            command = [RAY, "start", "--node-ip-address=127.0.0.1", "--disable-usage-stats", *SMALL_NODE]
            subprocess.run([*command, *options], check=True, env=os.environ | {"NODE_KEY": key})

        stack.callback(_end_processes_that_name, str(home))
        start("--head", f"--port={port}", "--num-cpus=0", "--include-dashboard=false")
        for _ in range(2):
            start(f"--address=127.0.0.1:{port}", "--num-cpus=1")
        yield SimpleNamespace(address=f"127.0.0.1:{port}", home=home, key=key)


def _end_processes_that_name(home):
    """`ray stop` would end every cluster on the machine."""
    for process in psutil.process_iter(["cmdline"]):
        if any(home in word for word in process.info["cmdline"] or ()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
