"""The warm start: supervised steps on verified solutions, for when GRPO has nothing to climb."""

from typing import Any

from torch import Tensor
from transformers import Trainer, TrainingArguments

from rinr_core.errors import BudgetSpent
from rinr_core.models.token_chat import written_tokens
from rinr_core.prefix_tree.logprobs import tree_logprobs
from rinr_core.prefix_tree.tree import pack
from rinr_core.records import Tokens
from rl.checkpoints import train_resumably
from rl.grpo import OuterStage, schedule
from rl.records import Trained, WarmStep
from rl.settings import TrainSettings
from rl.trainer import LightCheckpoints, micro_batch_tokens, trainer_options, use_one_gpu


class _SolutionTrainer(LightCheckpoints, Trainer):
    max_nodes: int
    last_loss: float

    def training_step(self, model: Any, inputs: dict[str, list[Tokens]], num_items_in_batch: Any = None) -> Tensor:
        episodes = inputs["episodes"]
        count = sum(sum(episode.sampled) for episode in episodes)
        losses = []
        for rows in pack([episode.ids for episode in episodes], self.max_nodes):
            logprobs, _ = tree_logprobs(model, [episodes[r].ids for r in rows], [episodes[r].sampled for r in rows])
            self.accelerator.backward(loss := -logprobs.sum() / count)
            losses.append(loss.detach())
        total = sum(losses[1:], losses[0])
        self.last_loss = total.item()
        return total


def warm_start(stage: OuterStage, start: str, settings: TrainSettings) -> Trained:
    model, size = stage.model, settings.warm_start_batch
    solved = [task for task in stage.tasks if task.solution]
    episodes = [
        written_tokens(model.format, stage.runner.grounds.opening(stage.harness, task), task.solution)
        for task in schedule(solved, settings.warm_start_updates * size, stage.seed)
    ]
    if not (episodes := [episode for episode in episodes if len(episode.ids) <= model.format.context]):
        return Trained(policy=start, updates=0)

    try:
        stage.runner.ledger.require(0)
    except BudgetSpent as error:
        return Trained(policy=start, updates=0, budget_spent=str(error))

    model.start_training(start)
    args = TrainingArguments(
        **trainer_options(model.network, stage.checkpoints, stage.seed),
        max_steps=settings.warm_start_updates,
        per_device_train_batch_size=size,
        learning_rate=settings.warm_start_learning_rate,
        warmup_steps=0.05,
    )
    use_one_gpu(args)
    trainer = _SolutionTrainer(model.network, args, lambda batch: {"episodes": batch}, train_dataset=episodes)
    trainer.max_nodes = micro_batch_tokens(model.network, settings)
    taken, spent = 0, None

    def described() -> WarmStep:
        return WarmStep(cycle=stage.cycle, number=trainer.state.global_step, loss=trainer.last_loss)

    def finished(step: WarmStep) -> bool:
        nonlocal taken, spent
        taken = stage.journal.once(f"{stage.key}/update {step.number}", WarmStep, lambda: step).number
        try:
            stage.runner.ledger.charge()
            stage.runner.ledger.require(0)
        except BudgetSpent as error:
            spent = str(error)
        return spent is not None

    train_resumably(trainer, WarmStep, described, finished)
    return Trained(policy=model.save(), updates=taken, budget_spent=spent)
