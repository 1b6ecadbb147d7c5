"""rinr tasks check"""

import json
from collections import Counter
from pathlib import Path

from rinr.cli.terminal import progress, say, say_counts
from rinr.config import Config
from rinr_core.errors import BadInput, RinrError
from tasks_harbor.collection import read_collection
from tasks_harbor.vetting import Finding, unusable, vet


def run(folder: Path, config: Config, as_json: bool) -> None:
    broken: dict[str, str] = {}
    tasks = read_collection(folder, broken)
    findings = {name: Finding("failed", why) for name, why in broken.items()}
    findings |= {task.id: Finding("unchecked", why) for task in tasks if (why := unusable(task))}
    tasks = [task for task in tasks if task.id not in findings]
    with progress("Checking") as shown:
        findings |= zip((task.id for task in tasks), vet(tasks, config.grounds({}), shown), strict=True)
    verdicts = Counter(finding.verdict for finding in findings.values())
    for name, finding in findings.items():
        if as_json:
            print(json.dumps({"task": name, **finding._asdict()}))
        elif finding.verdict == "failed":
            say(f"{name} fails: {finding.why}")
    if not as_json:
        say(f"{verdicts['sound']:,} sound, {verdicts['failed']:,} failed, {verdicts['unchecked']:,} not checked")
        say_counts("Unchecked", Counter(finding.why for finding in findings.values() if finding.verdict == "unchecked"))
    if verdicts["failed"]:
        raise (BadInput if broken else RinrError)(
            f"{verdicts['failed']:,} tasks fail, and no run or export will use them."
        )
