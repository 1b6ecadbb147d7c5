"""rinr's search, the paper's rule and the real GEPA, each given the same tasks, policy, reflector and rollouts."""

import asyncio
import itertools
import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness_evolution.bounds import Bounds
from harness_evolution.edits import InvalidEdit, applied
from harness_evolution.exploration import possible_kinds
from harness_evolution.reflector import Briefing, Demonstration, Reflector
from harness_evolution.rig import Rig
from harness_evolution.search import WATCHED_AN_EDIT, Search
from harness_evolution.settings import EvolveSettings
from harness_evolution.survey import Survey, observed
from rinr_core.budgets import Budget, Ledger, Spent
from rinr_core.files import seed_from
from rinr_core.harness import Harness
from rinr_core.journal import Journal
from rinr_core.models.protocols import Policy
from rinr_core.store import RunStore
from rinr_core.trial_cache import TrialCache
from tasks_harbor.grounds import Grounds
from tasks_harbor.splits import Group, tasks_in, without_quoted
from tasks_harbor.trials import TrialRunner

MEAN_RULE = {"acceptance": "mean", "candidates": 1}
FUTILE_STEPS = 150  # a greedy policy's trials are cached, so a search with no new edit left would spend nothing


@dataclass
class Arena:
    policy: Policy
    grounds: Grounds
    train: list[Group]
    dev: list[Group]
    reflector: Reflector
    seed: int
    temperature: float = 0.0
    demonstrations: Sequence[Demonstration] = ()

    @property
    def bounds(self):
        tools = [tool.usage for tool in self.grounds.tools.values()]
        return Bounds(tasks_in(self.train), self.demonstrations, tools, EvolveSettings().harness_tokens)


@dataclass
class Result:
    versions: list[tuple[int, Harness]] = field(default_factory=lambda: [(0, Harness())])  # by rollouts spent
    proposals: list[int] = field(default_factory=list)  # the rollouts spent at each call of the reflector
    tested: int = 0  # edits that ran on dev
    accepted: int = 0

    def at(self, rollouts):
        return next(harness for spent, harness in reversed(self.versions) if spent <= rollouts)

    def calls_at(self, rollouts):
        return sum(spent <= rollouts for spent in self.proposals)


def rinr(arena, rollouts, cache=None, **settings):
    """Default settings, but that it goes on until the rollouts are spent."""
    result, ledger = Result(), Ledger(Budget(rollouts=rollouts), 0, Spent())

    class Counted:
        async def propose(self, briefing):
            result.proposals.append(ledger.spent.rollouts)
            return await arena.reflector.propose(briefing)

    def note(record):
        if winner := getattr(record, "winner", None):
            result.versions.append((ledger.spent.rollouts, store.harness(winner.harness)))

    endless = {"steps": rollouts, "patience": FUTILE_STEPS, "temperature": arena.temperature}
    with tempfile.TemporaryDirectory() as folder:
        store, runner = RunStore(Path(folder)), TrialRunner(arena.grounds, cache or TrialCache(), ledger)
        parts = (arena.bounds, arena.train, arena.dev, runner, store, Journal(store.events, note), arena.seed)
        search = Search(EvolveSettings(**endless | settings), Counted(), *parts)
        search.evolve(arena.policy, Harness(), 1)
    result.tested = sum(candidate.evidence.pairs > 0 for candidate in search.history)
    result.accepted = len(result.versions) - 1
    return result


def gepa(arena, rollouts, runner=None, **settings):
    """Each evaluation that it asks for is a rollout, as in its own books. It may overshoot by a pass of dev."""
    import gepa as package

    adapter = _Adapter(arena, runner or TrialRunner(arena.grounds))
    found = package.optimize(
        {"harness": Harness().model_dump_json()},
        tasks_in(adapter.train),
        tasks_in(arena.dev),
        adapter,
        custom_candidate_proposer=adapter.propose,
        max_metric_calls=rollouts,
        logger=adapter,
        seed=arena.seed,
        **settings,
    )
    # It would spend its budget and return the seed, without a word, if the proposer raised.
    assert adapter.result.proposals and not adapter.failed and adapter.spent == found.total_metric_calls
    result, best = adapter.result, 0
    for at, score in enumerate(found.val_aggregate_scores):
        if score > found.val_aggregate_scores[best] or at == found.best_idx != best:
            best, spent = at, min(found.discovery_eval_counts[at] + len(tasks_in(arena.dev)), rollouts)
            result.versions.append((spent, _harness(found.candidates[at])))
    assert result.at(rollouts) == _harness(found.best_candidate)
    result.tested = result.accepted = len(found.candidates) - 1  # into its pool
    return result


def paper(arena, rollouts, runner=None):
    """Valid, and any gain in the mean of all dev, which parent and candidate each run."""
    adapter = _Adapter(arena, runner or TrialRunner(arena.grounds))
    parent, dev, draws = {"harness": Harness().model_dump_json()}, tasks_in(arena.dev), random.Random(arena.seed)
    result = adapter.result
    while adapter.spent + WATCHED_AN_EDIT + 2 * len(dev) <= rollouts:
        watched = adapter.evaluate(draws.sample(tasks_in(adapter.train), WATCHED_AN_EDIT), parent, capture_traces=True)
        if candidate := adapter.propose(parent, adapter.make_reflective_dataset(parent, watched, None), None):
            result.tested += 1
            if sum(adapter.evaluate(dev, candidate).scores) > sum(adapter.evaluate(dev, parent).scores) + 1e-9:
                parent, result.accepted = candidate, result.accepted + 1
                result.versions.append((adapter.spent, _harness(parent)))
    return result


def _harness(candidate):
    return Harness.model_validate_json(candidate["harness"])


class _Adapter:
    propose_new_texts = None

    def __init__(self, arena, runner):
        self.arena, self.runner, self.bounds = arena, runner, arena.bounds
        self.train = without_quoted(arena.train, (shown.example[0].text for shown in arena.demonstrations))
        self.requests = Survey(Rig(runner, arena.policy, 0, arena.seed), self.train, 1).requests
        self.result, self.spent, self.failed = Result(), 0, False
        self._observed, self._seeds = {}, itertools.count()

    def log(self, _):
        pass

    def evaluate(self, batch, candidate, capture_traces=False):
        from gepa.core.adapter import EvaluationBatch

        self.spent += len(batch)
        harness, seeds = _harness(candidate), [seed_from(self.arena.seed, next(self._seeds)) for _ in batch]
        trials = self.runner.run_trials(self.arena.policy, harness, batch, seeds, temperature=self.arena.temperature)
        traces = [observed(trial, harness) for trial in trials] if capture_traces else None
        return EvaluationBatch([None] * len(batch), [trial.grade.reward for trial in trials], traces)

    def make_reflective_dataset(self, candidate, eval_batch, components):
        return {"harness": [{"seen": seen} for seen in eval_batch.trajectories]}

    def propose(self, candidate, dataset, components):
        was_failed, self.failed = self.failed, True
        self.result.proposals.append(self.spent)
        parent, current = _harness(candidate), [record["seen"] for record in dataset["harness"]]
        self._observed |= {seen.task: seen for seen in current}

        def objection(edit):
            try:
                self.bounds.candidate(edit, parent)
            except InvalidEdit as problem:
                return str(problem)

        briefing = Briefing(
            harness=parent,
            tools=self.bounds.tools,
            current=current,
            focus=current,
            earlier=[seen for seen in self._observed.values() if seen not in current],
            requests=self.requests,
            demonstrations=self.arena.demonstrations,
            feedback=(),
            history=(),
            kinds=possible_kinds(parent, bool(self.bounds.tools)),
            by_meaning=EvolveSettings().scopes == "meaning",
            objection=objection,
            seed=seed_from(self.arena.seed, "gepa", len(self.result.proposals)),
        )
        proposal = asyncio.run(self.arena.reflector.propose(briefing))
        texts = {"harness": applied(proposal.edit, parent).model_dump_json()} if proposal else {}
        self.failed = was_failed
        return texts
