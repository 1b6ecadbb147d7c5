"""The one way to try tasks. Search, training and evaluation all come through `run_trials`."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from rinr_core.agent.loop import run_episode
from rinr_core.budgets import Budget, Ledger, Spent
from rinr_core.errors import ATTEMPTS, Fault, RinrError
from rinr_core.files import digest
from rinr_core.harness import Harness
from rinr_core.models.protocols import Chat, Policy
from rinr_core.records import Grade, Message, Task, Tokens, Trajectory, Trial
from rinr_core.schema import Record
from rinr_core.trial_cache import TrialCache
from rubrics.grading import attempt_of, grade, grade_fully, needs_judge
from rubrics.judge import JudgeFault
from tasks_harbor.grounds import Agent, Grounds, Turn

MAX_UNGRADED_SHARE, UNGRADED_ALLOWANCE = 0.1, 5
WAVES = 2  # of `Grounds.at_once` rollouts between writes to the cache, and so the most that a kill loses


class Attempted(Record):
    """Whose trajectory it is that the cache holds under the same key."""

    task: str
    policy: str
    harness: str
    opening: tuple[Message, ...]
    reward: float


@dataclass
class _Rollout:
    task: Task
    harness: Harness
    opening: tuple[Message, ...]
    seed: int
    trajectory: Trajectory | None = None
    grade: Grade | None = None
    tokens: Tokens | None = None
    fault: Fault | None = None


@dataclass
class TrialRunner:
    grounds: Grounds
    cache: TrialCache = field(default_factory=TrialCache)
    ledger: Ledger = field(default_factory=lambda: Ledger(Budget(), 0, Spent()))
    progress: Callable[[int, int], None] = lambda done, total: None

    def run_trials(
        self,
        policy: Policy,
        harness: Harness | Sequence[Harness],
        tasks: Sequence[Task],
        seeds: Sequence[int] | None = None,
        *,
        temperature: float = 0.0,
        fresh: bool = False,
    ) -> list[Trial]:
        """One trial for each task, with its seed and, if there are several, its harness.

        `fresh` rollouts bypass the cache and come with their tokens.
        """
        harnesses = [harness] * len(tasks) if isinstance(harness, Harness) else harness
        seeds = seeds if seeds and temperature else [0] * len(tasks)  # a greedy run is the same under any seed
        grounds = self.grounds
        setting = digest(policy.id, [tool.version for tool in grounds.tools.values()], grounds.limits, temperature)
        keys: list[str] = []
        rollouts: dict[str, _Rollout] = {}
        for task, seed, its_harness in zip(tasks, seeds, harnesses, strict=True):
            # The key holds the harness as this task sees it, so an edit costs nothing outside its scope.
            seen = grounds.view(its_harness, task)
            keys.append(key := str(len(keys)) if fresh else digest(setting, seen, seed, *self._conditions(task)))
            rollouts[key] = rollout = _Rollout(task, its_harness, seen.opening, seed)
            if not fresh:
                rollout.trajectory = self.cache.get(Trajectory, key)
                rollout.grade = self.cache.get(Grade, key) if self._is_costly_to_grade(task) else None

        missing = [
            key for key, r in rollouts.items() if not (r.grade if self._is_costly_to_grade(r.task) else r.trajectory)
        ]
        # Rollouts with the same skills run side by side, where they share the most.
        missing.sort(key=lambda key: [message.text for message in rollouts[key].opening[:-1]])
        if missing:
            self.ledger.require(len(missing))
        ungraded: list[_Rollout] = []
        size = len(missing) if fresh and missing else WAVES * grounds.at_once  # fresh rollouts are never written
        for start in range(0, len(missing), size):
            batch = {key: rollouts[key] for key in missing[start : start + size]}
            self._roll_out(policy, list(batch.values()), temperature, start, len(missing))
            if not fresh:
                self._remember(batch, policy)
            ungraded += [rollout for rollout in batch.values() if not rollout.grade]
            if len(ungraded) > max(UNGRADED_ALLOWANCE, MAX_UNGRADED_SHARE * len(rollouts)):
                count = f"{len(ungraded)} of {len(rollouts)}"
                raise RinrError(f"{count} trials could not be graded. The last fault: {ungraded[-1].fault}")
        return [self._trial(task, rollouts[key]) for task, key in zip(tasks, keys, strict=True)]

    def _remember(self, batch: Mapping[str, _Rollout], policy: Policy) -> None:
        graded = {key: rollout.grade for key, rollout in batch.items() if rollout.grade}
        self.cache.put({key: rollout.trajectory for key, rollout in batch.items() if rollout.trajectory})
        self.cache.put({key: grade for key, grade in graded.items() if self._is_costly_to_grade(batch[key].task)})
        self.cache.put(
            {
                key: Attempted(
                    task=r.task.id, policy=policy.id, harness=r.harness.id, opening=r.opening, reward=r.grade.reward
                )
                for key, r in batch.items()
                if r.grade
            }
        )

    def _is_costly_to_grade(self, task: Task) -> bool:
        """A check of the reply takes no longer than a look-up, so only the other grades are cached."""
        return self.grounds.is_sandboxed(task) or needs_judge(task)

    def _conditions(self, task: Task) -> list[object]:
        """What else shapes a trial whose grade is cached with it. The agent's files are not kept to grade again."""
        if not self._is_costly_to_grade(task):
            return []
        versions = [tool.version for tool in self.grounds.tools_for(task).values()]
        return [task.assets, task.rubric, task.reference, versions, self.grounds.judge and self.grounds.judge.id]

    def _trial(self, task: Task, rollout: _Rollout) -> Trial:
        if rollout.trajectory and not self._is_costly_to_grade(task):
            return Trial(task, rollout.trajectory, grade(task.rubric, rollout.trajectory), rollout.tokens)
        return Trial(task, rollout.trajectory, rollout.grade, rollout.tokens)

    def _roll_out(self, policy: Policy, batch: list[_Rollout], temperature: float, done: int, total: int) -> None:
        grounds, generated = self.grounds, 0

        def agent_for(rollout: _Rollout, chat: Chat) -> Agent:
            opened = False

            async def agent(turn: Turn) -> Trajectory:
                nonlocal opened, generated
                # A later step goes on in the same chat, so that the whole trial is one sequence to train on.
                news, opened = [Message(role="user", text=turn.request)] if opened else rollout.opening, True
                rollout.trajectory = await run_episode(
                    chat, news, turn.tools, grounds.limits, temperature, rollout.seed, rollout.harness.context
                )
                rollout.tokens = chat.tokens
                generated += rollout.trajectory.generated
                return rollout.trajectory

            return agent

        async def attempt(rollout: _Rollout) -> None:
            nonlocal done
            task = rollout.task
            for _ in range(ATTEMPTS):
                try:
                    if rollout.trajectory and not grounds.is_sandboxed(task):  # only the judge failed
                        rollout.grade = await grade_fully(task, attempt_of(rollout.trajectory), {}, grounds.judge)
                    else:
                        rollout.trajectory, rollout.grade = await grounds.attempt(
                            task, agent_for(rollout, policy.chat())
                        )
                    break
                except Fault as fault:
                    rollout.fault = fault
                    if isinstance(fault, JudgeFault):
                        break
            done += 1
            self.progress(done, total)

        started, judged_before = time.monotonic(), self._judge_tokens
        grounds.all_of(map(attempt, batch), (rollout.task for rollout in batch))
        ungraded, tokens = sum(not rollout.grade for rollout in batch), generated + self._judge_tokens - judged_before
        self.ledger.charge(len(batch), tokens, ungraded, time.monotonic() - started)

    @property
    def _judge_tokens(self) -> int:
        return self.grounds.judge.endpoint.output_tokens if self.grounds.judge else 0
