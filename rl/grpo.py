"""One GRPO stage: fresh rollouts under a frozen harness, an update, and again."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rinr_core.errors import BudgetSpent
from rinr_core.files import seed_from
from rinr_core.harness import Harness
from rinr_core.journal import Journal
from rinr_core.models.local import LocalModel
from rinr_core.records import Task, Tokens, Trial
from rl.checkpoints import train_resumably
from rl.records import Trained, Update
from rl.settings import TrainSettings
from rl.trainer import TreeGRPOTrainer
from rl.watch import WINDOW, alarm, describe
from tasks_harbor.trials import TrialRunner


@dataclass(frozen=True)
class OuterStage:
    """What stays fixed while the weights change."""

    model: LocalModel
    harness: Harness
    tasks: Sequence[Task]
    runner: TrialRunner
    journal: Journal
    key: str
    checkpoints: Path
    cycle: int
    seed: int


def schedule(tasks: Sequence[Task], count: int, seed: int) -> list[Task]:
    """Every task once before any comes again."""
    draws = random.Random(seed)
    return [task for _ in range(-(-count // len(tasks))) for task in draws.sample(tasks, len(tasks))][:count]


def run_grpo(stage: OuterStage, start: str, settings: TrainSettings, stop_on_alarm: bool) -> Trained:
    model, journal = stage.model, stage.journal
    order = schedule(stage.tasks, settings.updates * settings.groups, stage.seed)
    updates = journal.all(Update, f"{stage.key}/")
    trials: list[Trial] = []

    def rollouts(step: int) -> list[tuple[Tokens | None, float | None]]:
        chosen = order[step * settings.groups : (step + 1) * settings.groups]
        batch = [task for task in chosen for _ in range(settings.group_size)]
        seeds = [seed_from(stage.seed, step, row) for row in range(len(batch))]
        trials[:] = stage.runner.run_trials(
            model.policy_in_training(), stage.harness, batch, seeds, temperature=settings.temperature, fresh=True
        )
        model.drop_cache()  # the update needs that memory
        return [(trial.tokens, trial.grade.reward if trial.grade else None) for trial in trials]

    def described() -> Update:
        update = describe(stage.cycle, trainer.state.global_step, trials, settings.group_size)
        return update.model_copy(update={"sampler_gap": trainer.sampler_gap})

    def finished(update: Update) -> bool:
        updates[update.number - 1 :] = [journal.once(f"{stage.key}/update {update.number}", Update, lambda: update)]
        raised = alarm(updates)
        return raised is not None and (stop_on_alarm or not any(update.mixed for update in updates[-WINDOW:]))

    model.start_training(start)
    trainer = TreeGRPOTrainer(model.network, model.format.tokenizer, rollouts, settings, stage.checkpoints, stage.seed)
    spent = None
    try:
        train_resumably(trainer, Update, described, finished)
    except BudgetSpent as error:
        spent = str(error)
    policy = model.save() if any(update.mixed for update in updates) else start
    return Trained(policy=policy, updates=len(updates), alarm=alarm(updates, at_end=True), budget_spent=spent)
