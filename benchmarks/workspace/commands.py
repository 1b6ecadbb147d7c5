"""rinr's commands, as a user runs them."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

RINR = [sys.executable, "-c", "from rinr.cli import main; main()"]
TOKEN = "a-token-for-the-benchmark"


def rinr(*arguments, check=True):
    return subprocess.run([*RINR, *map(str, arguments)], stdout=sys.stderr, check=check).returncode


def plain_run(folder, *settings):
    """A finished run of an agent with no tools and no skills."""
    folder.mkdir()
    rows = ({"question": f"What is {n} and {n}?", "answer": f"{2 * n}"} for n in range(40))
    (table := folder / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    quick = ("eval.pass_at=[1]", "agent.max_turn_tokens=4", *settings)
    rinr("eval", f"--tasks={table}", f"--out={folder / 'run'}", *(f"--set={setting}" for setting in quick))
    return folder / "run"


@contextmanager
def served(run, *options):
    """Gives the address."""
    command, variables = [*RINR, "serve", str(run), "--port=0", *options], os.environ | {"RINR_TOKEN": TOKEN}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
        try:
            yield next(found[0] for line in process.stdout if (found := re.search(r"http://[\d.:]+", line)))
        finally:
            process.terminate()
