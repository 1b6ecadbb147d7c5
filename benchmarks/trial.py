"""A sandboxed trial in rinr, beside one in `harbor run`: scripts/bench trial [--json]

Both sides run the same package's solve.sh under the same bubblewrap code and grade the result, so no model's time is
in either. Each side counts at its best concurrency, and Harbor's start-up is left out of its time.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import show

from rinr_core.agent.sandbox.protocol import SandboxSettings
from rinr_core.records import Asset, Criterion, Task
from tasks_harbor.grounds import Grounds
from tasks_harbor.packages import read_package, write_contents, write_package
from tasks_harbor.vetting import oracle

TRIALS, AT_ONCE = 40, (1, 2, 4)
ENVIRONMENT = "tasks_harbor.bubblewrap_environment:Environment"
MASSES = "species,mass\n" + "".join(f"s{row % 3},{row}\n" for row in range(300))
MEANS = "species,mean\ns0,148.5\ns1,149.5\ns2,150.5\n"
SOLVE = """#!/bin/bash
cd /app
python3 - <<'END'
import csv
rows = list(csv.DictReader(open("masses.csv")))
with open("means.csv", "w") as out:
    print("species,mean", file=out)
    for name in sorted({row["species"] for row in rows}):
        masses = [float(row["mass"]) for row in rows if row["species"] == name]
        print(name, sum(masses) / len(masses), sep=",", file=out)
END
"""
CASES = {
    "vs_harbor": ("table", {"path": "means.csv", "expected": MEANS}),
    "vs_harbor_command": ("command", {"run": "sort means.csv", "pattern": "^s1,149.5$"}),  # takes a second sandbox
}


def rinr_seconds(package: Path, at_once: int) -> float:
    task, grounds = read_package(package), Grounds(sandbox=SandboxSettings(kind="bubblewrap", at_once=at_once))
    start = time.perf_counter()
    results = grounds.all_of((grounds.attempt(task, oracle(task)) for _ in range(TRIALS)), [task])
    assert [grade.reward for _, grade in results] == [1] * TRIALS
    return (time.perf_counter() - start) / TRIALS


def harbor_seconds(package: Path, at_once: int) -> float:
    def job(trials: int) -> float:
        with tempfile.TemporaryDirectory() as jobs:
            options = f"-a oracle -e {ENVIRONMENT} -k {trials} -n {at_once} -y -q".split()
            start = time.perf_counter()
            harbor = Path(sys.executable).with_name("harbor")
            subprocess.run([harbor, "run", "-p", package, "-o", jobs, *options], capture_output=True, check=True)
            seconds = time.perf_counter() - start
            results = [json.loads(path.read_text()) for path in Path(jobs).glob("*/*/result.json")]
            assert [result["verifier_result"]["rewards"]["reward"] for result in results] == [1] * trials
            return seconds

    return (job(at_once + TRIALS) - job(at_once)) / TRIALS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    options, figures = parser.parse_args(), {}
    for case, (check, settings) in CASES.items():
        task = Task(
            id=check,
            instruction="Write the mean mass of each species in masses.csv to means.csv.",
            rubric=(Criterion(name="means", check=check, settings=settings, outcome=True),),
            assets=(Asset(name="masses.csv", content=MASSES.encode()),),
        )
        with tempfile.TemporaryDirectory() as scratch:
            write_package(task, package := Path(scratch, task.id))
            write_contents({"solution/solve.sh": SOLVE}, package)
            ours, theirs = (min(side(package, n) for n in AT_ONCE) for side in (rinr_seconds, harbor_seconds))
        figures |= {case: theirs / ours, f"{case}_rinr_ms": 1000 * ours, f"{case}_harbor_ms": 1000 * theirs}
    show(figures, options.json)


if __name__ == "__main__":
    main()
