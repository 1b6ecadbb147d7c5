"""rinr tasks export"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from rinr.cli.terminal import progress, say, say_counts
from rinr.config import Config
from rinr_core.agent.sandbox.code_tools import LANGUAGES
from rinr_core.records import Trajectory
from rinr_core.redaction import Redactor
from rinr_core.store import run_at
from rinr_core.trial_cache import TrialCache
from rubrics.grading import needs_judge, tools_needed
from tasks_harbor.collection import read_collection, stored_splits
from tasks_harbor.export.bundle import check_free, write_bundle
from tasks_harbor.export.carried_tools import CarriedTools
from tasks_harbor.sources import TaskSet
from tasks_harbor.splits import links_of, split, tasks_in
from tasks_harbor.trials import Attempted
from tasks_harbor.vetting import unusable, vet


def run(folder: Path, out: Path, config: Config, include_test: bool) -> None:
    check_free(out)
    found, redactor = TaskSet(read_collection(folder), {}), Redactor(config.redact)
    splits = split(found.tasks, config.splits, config.seed, stored_splits(folder))
    held_out = set() if include_test else {task.id for task in tasks_in(splits.test + splits.set_aside)}
    tools = CarriedTools(config.tools, config.sandbox.image, redactor)
    found.leave_out([unusable(task) for task in found.tasks])
    found.leave_out(["it is held out for testing; see --include-test" * (task.id in held_out) for task in found.tasks])
    found.leave_out(
        [
            "it needs a tool that the `tools` setting does not provide" * bool(t.tools and tools.lacks(t))
            for t in found.tasks
        ]
    )
    unmet = "it gives credit for rinr's own code tools, which Harbor's agents do not have"
    found.leave_out([unmet * bool(tools_needed(task) & LANGUAGES.keys()) for task in found.tasks])
    with progress("Checking") as shown:
        findings = vet(found.tasks, config.grounds({}), shown)
    found.leave_out(finding.why if finding.verdict == "failed" else None for finding in findings)
    found.require_some(folder)
    links = {link: splits.assigned[link] for task in found.tasks for link in links_of(task) if link in splits.assigned}
    judge = config.judge.over(config.endpoint)
    trajectories = write_bundle(out, found.tasks, links, judge, tools, _trials(folder), redactor)
    say(f"Wrote {len(found.tasks):,} tasks" + f" and {trajectories:,} trajectories" * bool(trajectories) + f" to {out}")
    say_counts("Left out", found.dropped)
    say_counts("Unchecked", Counter(finding.why for finding in findings if finding.verdict == "unchecked"))
    if lacking := sum(bool(tools.lacks(task)) for task in found.tasks):
        say(f"{lacking:,} tasks give credit for tools that the bundle lacks. To carry them: --set 'tools=[FILE]'")
    if any(map(needs_judge, found.tasks)) and re.search(r"//(?:localhost|127\.)", judge.url or ""):
        say(f"A container cannot reach the judge at {judge.url}. Set RINR_JUDGE_URL when you run it in one.")


def _trials(folder: Path) -> Iterator[tuple[str, Attempted, Trajectory]]:
    if (store := run_at(folder)) and store.trials.exists():
        with closing(TrialCache(store.trials)) as cache:
            for key, trial in cache.all(Attempted):
                if trajectory := cache.get(Trajectory, key):
                    yield key, trial, trajectory
