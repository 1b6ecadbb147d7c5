"""What a step works on: prompts of a fixed shape, or the quickstart's own tasks and evolved harness."""

import random
from dataclasses import dataclass
from functools import cached_property

from rinr.config import load_config
from rinr.inputs import read_inputs
from rinr.summary import Summary
from rinr_core.agent.loop import Limits
from rinr_core.harness import Harness
from rinr_core.models.loading import find_model
from rinr_core.models.settings import ModelSettings
from rinr_core.records import Criterion, Task
from rinr_core.store import RunStore, read_versioned
from tasks_harbor.grounds import Grounds
from tasks_harbor.splits import tasks_in
from tasks_harbor.trials import TrialRunner

GROUP_SIZE, LEARNING_RATE = 8, 1e-5
TEMPLATE_TOKENS = 16  # with no harness, the prompts still start with fewer than this many in common


class Workload:
    groups: int
    grounds: Grounds
    harness: Harness

    @cached_property
    def source(self):
        return find_model(ModelSettings(device="cpu"))

    def trials(self, policy, step):
        tasks = [task for task in self.tasks(step) for _ in range(GROUP_SIZE)]
        seeds = [step * len(tasks) + row for row in range(len(tasks))]
        return TrialRunner(self.grounds).run_trials(policy, self.harness, tasks, seeds, temperature=1.0, fresh=True)


@dataclass
class Shape(Workload):
    """Random one-token words. All completions have the stated length, no two are equal, and no advantage is zero."""

    harness_tokens: int
    task_tokens: int
    completion_tokens: int
    groups: int = 4

    @cached_property
    def source(self):
        source = super().source
        source.format.stop_ids = frozenset()
        return source

    @cached_property
    def grounds(self):
        return Grounds(limits=Limits(max_turn_tokens=self.completion_tokens))

    @cached_property
    def harness(self):
        probe = self.prompt(self._task("b"), Harness(instructions="a"))
        before_request = probe.index(self.source.format.encode("b")[0])
        assert before_request < TEMPLATE_TOKENS
        return Harness(instructions="a" + self._words(self.harness_tokens - before_request, "harness"))

    def tasks(self, step):
        missing = self.harness_tokens + self.task_tokens - len(self.prompt(self._task("A")))
        return [self._task(chr(65 + g) + self._words(missing, f"{step} {g}")) for g in range(self.groups)]

    def prompt(self, task, harness=None):
        return self.source.format.opening(self.grounds.opening(harness or self.harness, task))

    def rewards(self, trials):
        sequences = {tuple(trial.tokens.ids) for trial in trials}
        assert len(sequences) == len(trials)
        assert set(map(len, sequences)) == {self.harness_tokens + self.task_tokens + self.completion_tokens}
        return alternating(len(trials))

    @staticmethod
    def _task(request):
        check = Criterion(name="any", check="format", settings={"pattern": "."}, outcome=True)
        return Task(id=request, instruction=request, rubric=(check,))

    def _words(self, count, seed):
        return "".join(random.Random(seed).choices(self._vocabulary, k=max(0, count)))

    @cached_property
    def _vocabulary(self):
        decode = self.source.tokenizer.decode
        return [word for i in range(1000, 9000) if (word := decode([i])).startswith(" ") and word[1:].isalpha()]


@dataclass
class Quickstart(Workload):
    """The quickstart's first GRPO step: real tools, turns and rewards. Every step has the same tasks."""

    evolved: RunStore
    groups: int = 16

    @cached_property
    def _inputs(self):
        return read_inputs(load_config(self.evolved.config), self.evolved.folder)

    @cached_property
    def grounds(self):
        return self._inputs.grounds

    @cached_property
    def harness(self):
        return self.evolved.harness(Summary.model_validate(read_versioned(self.evolved.summary)).final.harness)

    def tasks(self, step):
        return random.Random(0).sample(tasks_in(self._inputs.splits.train), self.groups)

    def rewards(self, trials):
        return [trial.grade.reward for trial in trials]


def alternating(count):
    return [float(row % 2) for row in range(count)]
