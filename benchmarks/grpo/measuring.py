"""Timing the halves of a step, each contestant in a process of its own."""

import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from transformers import TrainerCallback


def now():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class Stopwatch(TrainerCallback):
    """A step runs from the end of one to the end of the next, so it includes what is done between them."""

    def __init__(self):
        self.ends, self.sampling, self.updates = [], [], []

    def on_train_begin(self, *_, **__):
        self.ends.append(now())

    def on_step_end(self, *_, **__):
        self.ends.append(now())
        self.updates.append(self.ends[-1] - self.ends[-2] - self.sampling[-1])

    def sampled(self):
        self.sampling.append(now() - self.ends[-1])

    def typical(self):
        """Medians, without the first step, which warms the kernels up."""
        return figures_of(statistics.median(self.sampling[1:]), statistics.median(self.updates[1:]))

    def best(self):
        """The peer gets its quickest of each half."""
        return figures_of(min(self.sampling), min(self.updates))


def figures_of(sampling, update):
    if torch.cuda.is_initialized():
        peak = torch.cuda.max_memory_allocated()
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"sample_s": sampling, "update_s": update, "peak_gb": peak / 1e9}


def in_own_process(title, function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        figures = pool.submit(function, *arguments).result()
    shown = ", ".join(f"{name} {value:.2f}" for name, value in figures.items()) if figures else "out of memory"
    print(f"{title}: {shown}", file=sys.stderr)
    return figures
