"""What a GRPO stage hands to the trainer."""

import asyncio
from types import SimpleNamespace

import pytest

from rinr_core.agent.loop import Limits
from rinr_core.harness import Harness
from rinr_core.journal import Journal
from rinr_core.models.policies import START, Policies
from rinr_core.models.protocols import Completion
from rl import stage
from rl.fitting import Fitted
from rl.grpo import run_grpo
from rl.settings import TrainSettings
from tasks_harbor.grounds import Grounds
from tasks_harbor.trials import TrialRunner
from tests.models import source_of
from tests.support import make_task

TAGS, SIZE = ["cat", "dog", "owl"], 6


@pytest.fixture
def rows_for(tiny, tmp_path, monkeypatch):
    """Replies repeat their task's tag or miss it, differ in length, and come back out of order."""
    source = source_of(tiny, max_context=200)

    async def sample(prompt, sampling, _):
        tag = next(tag for tag in TAGS if f"item {tag}" in source.tokenizer.decode(prompt))
        await asyncio.sleep(sampling.seed % 7 / 1000)
        reply = "." * (sampling.seed % 5) + f"\nAnswer: {tag if sampling.seed % 2 else 'oak'}"
        ids = [*source.format.encode(reply), source.format.end_of_turn]
        return Completion(ids, [-1.0] * len(ids))

    def rows_for(tasks):
        engine, found = SimpleNamespace(sample=sample, serve=lambda _: None, clear=lambda: None), []
        monkeypatch.setattr(stage, "fit", lambda _, __, coach: found.extend(coach.rows(0, None)) or Fitted(None, None))
        settings = TrainSettings(groups=len(tasks), group_size=SIZE)
        runner, journal = TrialRunner(Grounds(limits=Limits(max_turn_tokens=20))), Journal(tmp_path / "events")
        policies = Policies(source, engine, tmp_path)
        outer = stage.OuterStage(policies, START, Harness(), tasks, settings, runner, journal, "", tmp_path, 1, 0)
        run_grpo(outer, 1, stop_on_alarm=False)
        return [(source.tokenizer.decode(row.tokens.ids), row) for row in found]

    return rows_for


def test_each_rollout_keeps_its_own_task_and_reward(rows_for):
    rows = rows_for([make_task(f"item {tag}", tag) for tag in TAGS])
    assert len({len(row.tokens.ids) for _, row in rows}) > 3 and sum(row.advantage > 0 for _, row in rows) > 3
    for start in range(0, len(rows), SIZE):
        (tag,) = {tag for tag in TAGS for text, _ in rows[start : start + SIZE] if f"item {tag}" in text}
        group = [(f"Answer: {tag}" in text, row.advantage) for text, row in rows[start : start + SIZE]]
        mixed = len({right for right, _ in group}) > 1
        assert all((advantage > 0) == (right and mixed) for right, advantage in group)


def test_an_over_long_prompt_ends_only_its_own_episodes(rows_for):
    rows = rows_for([make_task("item cat", "cat"), make_task("x " * 300, "dog")])
    assert sorted(any(row.tokens.sampled) for _, row in rows) == [False] * SIZE + [True] * SIZE
    assert any(row.advantage for _, row in rows) and max(len(row.tokens.ids) for _, row in rows) == 200
