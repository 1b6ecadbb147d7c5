"""The harness search beside the real GEPA and the paper's rule, with the same proposer, scored on untouched tasks.

A ratio is the rollouts at which GEPA's mean gain reaches its last value, over those at which rinr's does; 0 if never.
"""

import argparse
import multiprocessing
import os
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

from figures import show
from harness_search import contestants, real, roles, utilisation
from harness_search.world import World

TREC = Path(__file__).parents[2] / "shared/data/labelled/trec_train.jsonl"
SIM_SEEDS, SIM_ROLLOUTS, SIM_MARKS = range(40), 8000, range(0, 8001, 50)
NULL_SEEDS, NULL_ROLLOUTS, NULL_EDITS = range(100, 120), 2400, 1000
REAL_SEEDS = range(101, 106)
# By whether the policy ignores its seed, and the temperature that the search believes it to have.
NULL_WORLDS = {"sampled": (False, 1.0), "greedy": (True, 0.0), "stubborn": (True, 1.0)}
RULES = {
    "rinr": contestants.rinr,
    "mean_rule": partial(contestants.rinr, **contestants.MEAN_RULE),
    "paper": contestants.paper,
    "gepa": contestants.gepa,
}
# By the share of edits that are scoped, whether the policy is greedy, and the rules that are run.
SIM_WORLDS = {
    "sim": (0.8, False, tuple(RULES)),
    "sim_unscoped": (0.0, False, ("rinr", "gepa")),
    "sim_greedy": (0.8, True, ("rinr", "gepa")),
}


def null_search(rule, kind, seed):
    ignores_seeds, temperature = NULL_WORLDS[kind]
    result = RULES[rule](World(seed, all_useless=True, ignores_seeds=ignores_seeds).arena(temperature), NULL_ROLLOUTS)
    return len(result.proposals), result.tested, result.accepted


def null(pool, _):
    def counts(rule, kind):
        return map(sum, zip(*pool.map(partial(null_search, rule, kind), NULL_SEEDS), strict=True))

    figures = {}
    for kind in NULL_WORLDS:
        edits, tested, accepted = counts("rinr", kind)
        assert edits >= NULL_EDITS
        name = f"null_{kind}"
        figures |= {name: accepted / edits, f"{name}_edits": edits, f"{name}_of_those_on_dev": accepted / tested}
    for rule in list(RULES)[1:]:
        edits, _, accepted = counts(rule, "sampled")
        figures[f"null_{rule}"] = accepted / edits
    return {"null_accept": max(figures[f"null_{kind}"] for kind in NULL_WORLDS), **figures}


def sim_curves(kind, seed):
    curves, (scoped_share, is_greedy, rules) = {}, SIM_WORLDS[kind]
    for name in rules:
        world = World(seed, scoped_share, ignores_seeds=is_greedy)
        result = RULES[name](world.arena(temperature=float(not is_greedy)), SIM_ROLLOUTS)
        gains = {harness: world.true_gain(harness) for _, harness in result.versions}
        curves[name] = [(gains[result.at(mark)], result.calls_at(mark)) for mark in SIM_MARKS]
    return curves


def sim(pool, _):
    figures = {}
    for name in SIM_WORLDS:
        runs = list(pool.map(partial(sim_curves, name), SIM_SEEDS))
        figures |= compared(name, runs, SIM_MARKS, "gepa") | gains_and_calls(name, runs, SIM_MARKS, (2000, 8000))
    return figures


def real_policy(pool, options):
    tables = {"lab": None, "table": options.table}
    if not Path(options.table).exists():
        print(f"{options.table} is absent, so only the sample lab is run. Name a table with --table.", file=sys.stderr)
        del tables["table"]
    jobs = {name: [pool.submit(real.curves, table, seed) for seed in REAL_SEEDS] for name, table in tables.items()}
    figures = {}
    for name, futures in jobs.items():
        runs = [future.result() for future in futures]
        for peer in ("gepa", "gepa_larger"):
            figures |= compared(f"real_{name}", runs, real.MARKS, peer)
        figures |= gains_and_calls(f"real_{name}", runs, real.MARKS, (500, 1000, real.ROLLOUTS))
    worst = min(figure for name, figure in figures.items() if name.endswith(("_vs_gepa", "_vs_gepa_larger")))
    return {"real_rollouts_vs_gepa": worst, **figures}


def compared(name, runs, marks, peer):
    def reached(runs, rule):
        goal = fmean(run[peer][-1][0] for run in runs)
        return next((at for at in range(1, len(marks)) if fmean(run[rule][at][0] for run in runs) >= goal), None)

    def ratio(runs):
        # A peer that had its gain long before the end would flatter the ratio, so it counts from when it had it.
        return marks[reached(runs, peer)] / marks[at] if (at := reached(runs, "rinr")) else 0

    draws, key = random.Random(0), f"{name}_rollouts_vs_{peer}"
    resampled = sorted(ratio(draws.choices(runs, k=len(runs))) for _ in range(400))
    figures = {key: ratio(runs), f"{key}_low": resampled[10], f"{key}_high": resampled[-11]}
    if at := reached(runs, "rinr"):
        figures[f"{name}_rinr_calls_to_match_{peer}"] = fmean(run["rinr"][at][1] for run in runs)
        figures[f"{name}_rinr_matched_{peer}_at"] = marks[at]
    return figures | {f"{name}_{peer}_had_its_gain_at": marks[reached(runs, peer)]}


def gains_and_calls(name, runs, marks, shown):
    figures = {}
    for rule in runs[0]:
        figures |= {f"{name}_{rule}_gain_{m}": fmean(run[rule][marks.index(m)][0] for run in runs) for m in shown}
        figures[f"{name}_{rule}_calls"] = fmean(run[rule][-1][1] for run in runs)
    return figures


CASES = {
    "endpoint": lambda *_: utilisation.measure(),
    "null": null,
    "sim": sim,
    "real": real_policy,
    "roles": lambda _, options: roles.measure(options.url),
}


def one_thread():
    os.environ["OMP_NUM_THREADS"] = "1"  # a process to each core


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one flat JSON object")
    parser.add_argument("--case", action="append", choices=CASES, help="only these")
    parser.add_argument("--table", default=str(TREC), help="the second real task set")
    parser.add_argument("--url", help=f"a server of {roles.MODEL}; without it, vLLM is started on this CPU")
    options, figures = parser.parse_args(), {}
    with ProcessPoolExecutor(min(os.cpu_count(), 8), multiprocessing.get_context("spawn"), one_thread) as pool:
        for case in options.case or CASES:
            figures |= CASES[case](pool, options)
    show(figures, options.json, digits=3)


if __name__ == "__main__":
    main()
