"""SmolLM2-135M as the policy and the embedded reflector as the proposer, on the sample lab and on a table."""

import random
import sys
import time

from harness_evolution.demonstrations import release
from harness_evolution.embedded import EmbeddedReflector
from harness_search import contestants
from rinr.config import load_config
from rinr.inputs import QUICKSTART, read_inputs
from rinr_core.models.policies import START, Policies
from tasks_harbor.splits import tasks_in
from tasks_harbor.trials import TrialRunner

ROLLOUTS, MARKS = 2000, range(0, 2001, 25)
GROUPS = {"train": 400, "dev": 200, "test": 120}  # at most; the lab's dev split is about this large
LARGER_MINIBATCH = 12


def curves(table, seed):
    """Each contestant's test score, and its calls of the reflector, at each mark."""
    from rinr_core.models.local import LocalEngine

    started = time.monotonic()
    config = load_config(None if table else QUICKSTART, {"seed": seed} | ({"tasks.path": table} if table else {}))
    inputs = read_inputs(config)
    train, dev, test = (_some(getattr(inputs.splits, name), most, seed) for name, most in GROUPS.items())
    policy = Policies(inputs.model, LocalEngine(inputs.model), inputs.store.policies).policy(START)
    demonstrations = release(train, config.evolve.demonstrations, seed)
    arena = contestants.Arena(policy, inputs.grounds, train, dev, EmbeddedReflector(), seed, 0.0, demonstrations)
    # The policy is greedy, so this cache only saves time: rinr finds it empty, and the peers pay for all that they ask.
    runner = TrialRunner(inputs.grounds)
    results = {
        "rinr": contestants.rinr(arena, ROLLOUTS, runner.cache),
        "paper": contestants.paper(arena, ROLLOUTS, runner),
        "gepa": contestants.gepa(arena, ROLLOUTS, runner),
        "gepa_larger": contestants.gepa(arena, ROLLOUTS, runner, reflection_minibatch_size=LARGER_MINIBATCH),
    }

    def points(harness):
        trials = runner.run_trials(policy, harness, tasks_in(test))
        return 100 * sum(trial.result for trial in trials) / len(trials)

    start = points(results["rinr"].at(0))
    found = {
        name: [(points(result.at(mark)) - start, result.calls_at(mark)) for mark in MARKS]
        for name, result in results.items()
    }
    print(f"{table or 'lab'}, seed {seed}, {time.monotonic() - started:.0f} s:", file=sys.stderr)
    for name, curve in found.items():
        print(f"  {name:12}", *(f"{gain:5.1f}" for gain, _ in curve[::8]), f" {curve[-1][1]} calls", file=sys.stderr)
    return found


def _some(groups, most, seed):
    return random.Random(seed).sample(groups, min(most, len(groups)))
