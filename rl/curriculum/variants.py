"""Make variants of train tasks, keep those that are sound and repeat nothing, and store them as packages."""

import random
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from rinr_core.files import new_folder, seed_from
from rinr_core.harness import Harness
from rinr_core.models.endpoint import Endpoint
from rinr_core.records import Call, Task, normalised
from rinr_core.redaction import RedactionSettings
from rinr_core.rotation import in_turn
from rinr_core.store import RunStore, read_versioned, write_versioned
from rl.curriculum.drafts import Draft, Dropped, executed, run_steps
from rl.curriculum.proposals import Proposer, can_be_reworded
from rl.curriculum.recipes import Cookbook
from rl.curriculum.records import Way
from rl.curriculum.settings import MOST_REPLIES, CurriculumSettings
from tasks_harbor.hashed_links import recognised
from tasks_harbor.near_duplicates import near_duplicates
from tasks_harbor.packages import write_package
from tasks_harbor.splits import ALL, Splits, links_of, question_link, tasks_in
from tasks_harbor.trials import TrialRunner
from tasks_harbor.vetting import vet

HELD_OUT = "it repeats a held-out task or a demonstration"
KNOWN = "it repeats a train task or another variant"


@dataclass
class Made:
    tasks: list[Task] = field(default_factory=list)
    ways: Counter[Way] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Augmenter:
    splits: Splits  # the held-out tasks serve only to refuse a variant
    runner: TrialRunner
    store: RunStore
    redaction: RedactionSettings
    endpoint: Endpoint | None
    tokens_per_rollout: int

    def vary(self, train: Sequence[Task], harness: Harness, settings: CurriculumSettings, seed: int) -> Made:
        """`train` has the tasks still open to training, those to be varied first."""
        made = Made()
        if not (count := settings.variants):
            return made
        cookbook, draws = Cookbook(train, self.runner.grounds.tools), random.Random(seed)
        tried: dict[Way, list[Task | str]] = {
            "swapped": self._results(self._replayed(d, cookbook) for d in islice(cookbook.swaps(draws), count)),
            "chained": self._results(self._replayed(d, cookbook) for d in islice(cookbook.chains(draws), count)),
            **self._from_model(train, cookbook, settings.asked_of_model, seed),
        }
        candidates = list(in_turn([(way, result) for result in results] for way, results in tried.items()))
        held_out = self._held_out([result for _, result in candidates if isinstance(result, Task)], train, harness)
        known = {mark for task in train for mark in _marks(task)}
        for way, result in candidates:
            if len(made.tasks) == count:
                break
            if isinstance(result, str):
                made.dropped[result] += 1
            elif result.id in held_out or known & _marks(result):
                made.dropped[HELD_OUT if result.id in held_out else KNOWN] += 1
            elif why := vet([result], self.runner.grounds)[0].why:  # alone, so that no company excuses a leak
                made.dropped[why] += 1
            else:
                known |= _marks(result)
                made.tasks.append(result)
                made.ways[way] += 1
        self._store(made.tasks)
        return made

    async def _replayed(self, draft: Draft, cookbook: Cookbook) -> Task:
        for parent in (cookbook.recipes[task.id] for task in draft.parents):
            if tuple((await run_steps(parent.steps, self.runner.grounds))[1]) != parent.results:
                raise Dropped("its parent's calls no longer give its reference")
        return await executed(draft, self.runner.grounds, self.redaction)

    def _from_model(
        self, train: Sequence[Task], cookbook: Cookbook, count: int, seed: int
    ) -> dict[Way, list[Task | str]]:
        if not (endpoint := self.endpoint):
            return {}
        grounds, ledger = self.runner.grounds, self.runner.ledger
        if ledger.budget.tokens:
            room = ledger.budget.tokens - ledger.spent.tokens - ledger.held_back * self.tokens_per_rollout
            count = min(count, room // (2 * MOST_REPLIES * endpoint.settings.max_tokens))  # half is for training
        proposer = Proposer(endpoint, grounds)

        async def proposed(parent: Task) -> Task:
            draws = random.Random(seed_from(seed, parent.id))
            draft = await proposer.proposed(cookbook.recipes[parent.id], cookbook, draws)
            return await executed(draft, grounds, self.redaction)

        parents = [task for task in train if task.id in cookbook.recipes or can_be_reworded(task)][: max(0, count)]
        return {
            "proposed": self._results(proposed(task) for task in parents if task.method),
            "reworded": self._results(proposer.reworded(task) for task in parents if not task.method),
        }

    def _results(self, jobs: Iterable[Awaitable[Task]]) -> list[Task | str]:
        async def result(job: Awaitable[Task]) -> Task | str:
            try:
                return await job
            except Dropped as reason:
                return str(reason)

        return self.runner.grounds.all_of(map(result, jobs), ())

    def _held_out(self, variants: Sequence[Task], train: Sequence[Task], harness: Harness) -> set[str]:
        """Those that ask what a closed task asks: in like words, or by making all of its calls."""
        if not variants:
            return set()
        still_open = {task.id for task in train}
        closed = [task for name in ALL for task in tasks_in(getattr(self.splits, name)) if task.id not in still_open]
        # Stored links also speak for the held-out tasks of earlier runs.
        links = {link for link, name in self.splits.assigned.items() if name != "train"}
        links |= {link for link, name in recognised(self.splits.assigned, variants).items() if name != "train"}
        links |= {link for task in closed for link in links_of(task)}
        methods = defaultdict(list)
        for task in (task for task in closed if task.method):
            methods[_plain(task.method[-1])].append(set(map(_plain, task.method)))
        texts = [*(task.instruction for task in closed), *harness.quoted_requests()]
        leaders = near_duplicates([*texts, *(variant.instruction for variant in variants)])[len(texts) :]

        def answers_one(variant: Task) -> bool:
            calls = set(map(_plain, variant.method))
            return any(method <= calls for call in calls for method in methods[call])

        return {
            variant.id
            for variant, leader in zip(variants, leaders, strict=True)
            if leader < len(texts) or links.intersection(links_of(variant)) or answers_one(variant)
        }

    def _store(self, variants: Sequence[Task]) -> None:
        if not variants:
            return
        # A later run that goes on from this agent must not be tested on what a variant asked.
        links = {link: "train" for variant in variants for link in links_of(variant)}
        write_versioned(self.store.splits, {"links": links | read_versioned(self.store.splits)["links"]})
        for variant in variants:
            if not (self.store.variants / variant.id).exists():
                with new_folder(self.store.variants / variant.id) as folder:
                    write_package(variant, folder)


def _plain(call: Call) -> str:
    return normalised(str([call.tool, *sorted((name, str(value)) for name, value in call.arguments.items())]))


def _marks(task: Task) -> set[str]:
    """Two tasks that share one are the same question."""
    return {question_link(task.instruction), *([str(list(map(_plain, task.method)))] if task.method else [])}
