"""Caps on a whole run, and the ledger that holds a run to them across restarts."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pydantic import Field

from rinr_core.errors import BudgetSpent
from rinr_core.schema import Record


class Budget(Record):
    rollouts: int | None = Field(None, gt=0)
    tokens: int | None = Field(None, gt=0)
    minutes: float | None = Field(None, gt=0)


class Spent(Record):
    rollouts: int = 0
    tokens: int = 0
    ungraded: int = 0
    seconds: float = 0.0
    rollout_seconds: float = 0.0


class Ledger:
    """Refuses a batch that could overshoot the budget, or eat into the rollouts held back for gate and test."""

    def __init__(
        self, budget: Budget, tokens_per_rollout: int, spent: Spent, save: Callable[[Spent], None] = lambda _: None
    ) -> None:
        self.budget = budget
        self.spent = spent
        self.held_back = 0
        self._tokens_per_rollout = tokens_per_rollout
        self._save = save
        self._started = time.monotonic() - spent.seconds

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def require(self, rollouts: int) -> None:
        if not self.held_back:
            return  # gate and test always run: learning has left room for them
        budget, spent, ahead = self.budget, self.spent, rollouts + self.held_back
        if budget.rollouts and spent.rollouts + ahead > budget.rollouts:
            raise BudgetSpent("budget.rollouts")
        if budget.tokens and spent.tokens + ahead * self._tokens_per_rollout > budget.tokens:
            raise BudgetSpent("budget.tokens")
        if budget.minutes:
            pace = spent.rollout_seconds / max(spent.rollouts, 1)
            if self.seconds + ahead * pace > budget.minutes * 60:
                raise BudgetSpent("budget.minutes")

    @contextmanager
    def closing(self) -> Iterator[None]:
        """Spend what was held back."""
        held_back, self.held_back = self.held_back, 0
        try:
            yield
        finally:
            self.held_back = held_back

    def charge(self, rollouts: int = 0, tokens: int = 0, ungraded: int = 0, seconds: float = 0.0) -> None:
        self.spent = Spent(
            rollouts=self.spent.rollouts + rollouts,
            tokens=self.spent.tokens + tokens,
            ungraded=self.spent.ungraded + ungraded,
            seconds=self.seconds,
            rollout_seconds=self.spent.rollout_seconds + seconds,
        )
        self._save(self.spent)
