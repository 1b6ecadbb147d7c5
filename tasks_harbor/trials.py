"""The one way to try tasks. Search, training and evaluation all come through `run_trials`."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rinr_core.agent.context import opening
from rinr_core.agent.loop import Limits, run_episode
from rinr_core.agent.tools import Tools
from rinr_core.budgets import Budget, Ledger, Spent
from rinr_core.errors import ATTEMPTS, Fault, RinrError
from rinr_core.files import digest
from rinr_core.harness import Harness
from rinr_core.models.protocols import Policy
from rinr_core.records import Message, Task, Tokens, Trajectory, Trial
from rinr_core.trial_cache import TrialCache
from rubrics.grading import grade

MAX_UNGRADED_SHARE, UNGRADED_ALLOWANCE = 0.1, 5
AT_ONCE = 128
BATCH = 256  # rollouts between writes to the cache, and so the most that a kill loses


@dataclass
class _Rollout:
    opening: tuple[Message, ...]
    seed: int
    trajectory: Trajectory | None = None
    tokens: Tokens | None = None
    fault: Fault | None = None


@dataclass
class TrialRunner:
    tools: Tools
    limits: Limits
    cache: TrialCache = field(default_factory=TrialCache)
    ledger: Ledger = field(default_factory=lambda: Ledger(Budget(), 0, Spent()))
    progress: Callable[[int, int], None] = lambda done, total: None

    def run_trials(
        self,
        policy: Policy,
        harness: Harness,
        tasks: Sequence[Task],
        seeds: Sequence[int] | None = None,
        *,
        temperature: float = 0.0,
        fresh: bool = False,
    ) -> list[Trial]:
        """One trial for each task and its seed. `fresh` rollouts bypass the cache and come with their tokens."""
        seeds = seeds if seeds and temperature else [0] * len(tasks)  # a greedy run is the same under any seed
        setting = digest(policy.id, [tool.version for tool in self.tools.values()], self.limits, temperature)
        keys: list[str] = []
        rollouts: dict[str, _Rollout] = {}
        for task, seed in zip(tasks, seeds, strict=True):
            # The key holds the harness as this task sees it, so an edit costs nothing outside its scope.
            seen = opening(harness, self.tools, task.instruction)
            keys.append(key := str(len(keys)) if fresh else digest(setting, seen, seed))
            rollouts[key] = _Rollout(seen, seed, None if fresh else self.cache.get(Trajectory, key))

        # Rollouts with the same skills run side by side, where they share the most.
        missing = [key for key, rollout in rollouts.items() if rollout.trajectory is None]
        missing.sort(key=lambda key: [message.text for message in rollouts[key].opening[:-1]])
        if missing:
            self.ledger.require(len(missing))
        ungraded: list[_Rollout] = []
        for start in range(0, len(missing), BATCH):
            batch = {key: rollouts[key] for key in missing[start : start + BATCH]}
            self._roll_out(policy, list(batch.values()), temperature, start, len(missing))
            if not fresh:
                self.cache.put({key: r.trajectory for key, r in batch.items() if r.trajectory})
            ungraded += [rollout for rollout in batch.values() if not rollout.trajectory]
            if len(ungraded) > max(UNGRADED_ALLOWANCE, MAX_UNGRADED_SHARE * len(rollouts)):
                count = f"{len(ungraded)} of {len(rollouts)}"
                raise RinrError(f"{count} trials could not be graded. The last fault: {ungraded[-1].fault}")
        # Executable checks take no longer than a look-up, so grades are not cached.
        return [
            Trial(task, r.trajectory, grade(task.rubric, r.trajectory) if r.trajectory else None, r.tokens)
            for task, r in zip(tasks, map(rollouts.__getitem__, keys), strict=True)
        ]

    def _roll_out(self, policy: Policy, batch: list[_Rollout], temperature: float, done: int, total: int) -> None:
        async def attempt(rollout: _Rollout, turnstile: asyncio.Semaphore) -> None:
            nonlocal done
            async with turnstile:
                for _ in range(ATTEMPTS):
                    chat = policy.chat()
                    try:
                        episode = run_episode(chat, rollout.opening, self.tools, self.limits, temperature, rollout.seed)
                        rollout.trajectory, rollout.tokens = await episode, chat.tokens
                        break
                    except Fault as fault:
                        rollout.fault = fault
            done += 1
            self.progress(done, total)

        async def attempt_all() -> None:
            turnstile = asyncio.Semaphore(AT_ONCE)
            await asyncio.gather(*(attempt(rollout, turnstile) for rollout in batch))

        started = time.monotonic()
        asyncio.run(attempt_all())
        finished = [rollout.trajectory for rollout in batch if rollout.trajectory]
        ungraded = len(batch) - len(finished)
        self.ledger.charge(len(batch), sum(t.generated for t in finished), ungraded, time.monotonic() - started)
