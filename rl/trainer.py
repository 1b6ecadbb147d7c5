"""TRL's GRPOTrainer on the prefix tree. Every override of a private TRL or transformers name is in this file.

Advantages, the loss and the optimiser are TRL's own. Two things differ, and neither changes the gradient:
log-probabilities come from the tree, and rows with no advantage are left out.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from rinr_core.prefix_tree.logprobs import tree_logprobs
from rinr_core.prefix_tree.tree import pack
from rinr_core.records import Tokens
from rl.settings import TrainSettings

# Takes the update's number; gives its episodes, group after group, each with its reward (None if ungraded).
Rollouts = Callable[[int], Sequence[tuple[Tokens | None, float | None]]]

CPU_ACTIVATION_BYTES = 1800 * 2**20


def trainer_options(network: Any, checkpoints: Path, seed: int) -> dict[str, Any]:
    """What the GRPO and the supervised trainer have in common."""
    return {
        "output_dir": str(checkpoints),
        "seed": seed,
        "use_cpu": network.device.type == "cpu",
        "bf16": False,  # no autocast: the layers already compute in the base's precision
        "activation_checkpointing": False,  # micro-batches bound the memory
        "save_steps": 1,
        "save_total_limit": 2,
        "logging_strategy": "no",
        "disable_tqdm": True,
        "remove_unused_columns": False,
        "dataloader_pin_memory": False,
    }


def use_one_gpu(args: Any) -> None:
    """Otherwise Trainer wraps the model in DataParallel wherever several GPUs are visible."""
    args._n_gpu = min(args.n_gpu, 1)


def micro_batch_tokens(network: Any, settings: TrainSettings) -> int:
    """How many tree nodes fit in one backward pass."""
    config, weight = network.config, network.get_output_embeddings().weight
    # About what a layer keeps for its backward pass.
    values = 18 * config.hidden_size + 4 * config.intermediate_size
    per_node = config.num_hidden_layers * values * weight.element_size()
    if settings.micro_batch_gb:
        return max(1, int(settings.micro_batch_gb * 1e9 / per_node))
    if weight.is_cuda:
        free = torch.cuda.get_device_properties(weight.device).total_memory - torch.cuda.memory_allocated()
        return max(1, free // 3 // per_node)
    return max(1024, CPU_ACTIVATION_BYTES // per_node)


class LightCheckpoints:
    """Makes a checkpoint at every step cheap."""

    model: Any

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """TRL would render one with each checkpoint."""

    def _save(self, output_dir: str, state_dict: Any = None) -> None:
        """Trainer would also write the tokenizer, and ask the hub whether the vocabulary has changed."""
        self.model.save_pretrained(output_dir, save_embedding_layers=False)


class TreeGRPOTrainer(LightCheckpoints, GRPOTrainer):
    def __init__(
        self,
        network: Any,
        tokenizer: Any,
        rollouts: Rollouts,
        settings: TrainSettings,
        checkpoints: Path,
        seed: int,
        callbacks: Sequence[TrainerCallback] = (),
    ) -> None:
        args = GRPOConfig(
            **trainer_options(network, checkpoints, seed),
            max_steps=settings.updates,
            per_device_train_batch_size=settings.groups * settings.group_size,
            num_generations=settings.group_size,
            learning_rate=settings.learning_rate,
            # A fresh Adam's first steps can undo a trained policy, and the weights that go to the gate should not be
            # the last batch's whim. So the rate starts and ends low.
            lr_scheduler_type="warmup_stable_decay",
            warmup_steps=settings.updates // 6,
            lr_scheduler_kwargs={"num_decay_steps": settings.updates // 2, "decay_type": "linear", "min_lr_ratio": 0.1},
            temperature=settings.temperature,
            # Dropping rows and summing micro-batches is exact for this loss, with no KL or entropy term.
            loss_type="dapo",
            beta=0.0,
        )
        use_one_gpu(args)
        self._rollouts = rollouts
        self._max_nodes = micro_batch_tokens(network, settings)
        self._scored = self._sampled_logprobs = torch.empty(0)
        self._gaps: list[Tensor] = []
        super().__init__(
            model=network,
            args=args,
            processing_class=tokenizer,
            # The rollouts choose their own tasks; these rows only give each update its size.
            train_dataset=Dataset.from_dict({"prompt": [""] * (settings.groups * settings.updates)}),
            rollout_func=self._roll_out,
            reward_funcs=_finished_reward,
            callbacks=list(callbacks),
        )

    @property
    def sampler_gap(self) -> float | None:
        """The mean gap between the sampler's and the trainer's log-probabilities in the last update."""
        return torch.cat(self._gaps).mean().item() if self._gaps else None

    def _roll_out(self, prompts: list[str], trainer: GRPOTrainer) -> dict[str, list[Any]]:
        rows = []
        for tokens, reward in self._rollouts(self.state.global_step):
            if tokens is None or reward is None or not any(tokens.sampled):
                rows.append(([0], [0], [0.0], [0], reward))  # it keeps its place in its group and trains nothing
                continue
            start, end = tokens.sampled.index(True), len(tokens.sampled) - tokens.sampled[::-1].index(True)
            mask = list(map(int, tokens.sampled[start:end]))
            rows.append((tokens.ids[:start], tokens.ids[start:end], tokens.logprobs[start:end], mask, reward))
        columns = ("prompt_ids", "completion_ids", "logprobs", "env_mask", "reward")
        return dict(zip(columns, map(list, zip(*rows, strict=True)), strict=True))

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        batch = self._prepare_inputs(inputs)
        self._step += 1
        scored = (batch["completion_mask"] * batch["tool_mask"]).bool()
        rows = (batch["advantages"].ne(0) & scored.any(1)).nonzero()[:, 0]
        ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], 1)[rows]
        present = torch.cat([batch["prompt_mask"], batch["completion_mask"]], 1)[rows]

        total, self._gaps = torch.zeros((), device=ids.device), []
        for part in pack(_unpadded(ids, present), self._max_nodes):
            # TRL's loss divides by the whole batch's token count, which is the one scalar here, so the parts add up.
            micro = {name: value[rows[part]] if value.ndim else value for name, value in batch.items()}
            self._scored, self._sampled_logprobs = scored[rows[part]], micro["sampling_per_token_logps"]
            loss = self._compute_loss(model, micro)
            self.accelerator.backward(loss)
            total += loss.detach()
        for parameter in model.parameters():
            if parameter.requires_grad and parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)  # what the rows that were left out would have given
        return total

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, **_: Any
    ) -> tuple[Tensor, Tensor, None]:
        scored = torch.nn.functional.pad(self._scored, (input_ids.size(1) - logits_to_keep, 0))
        sequences, masks = _unpadded(input_ids, attention_mask), _unpadded(scored, attention_mask)
        logprobs, entropies = tree_logprobs(model, sequences, masks, self.temperature)
        self._gaps.append((logprobs.detach() - self._sampled_logprobs[self._scored]).abs())
        blank = logprobs.new_zeros(self._scored.shape)
        return blank.masked_scatter(self._scored, logprobs), blank.masked_scatter(self._scored, entropies), None


def _finished_reward(reward: list[float | None], **_: Any) -> list[float | None]:
    """One reward function only: TRL adds several with nansum, which would turn an ungraded trial into a zero."""
    return reward


def _unpadded(rows: Tensor, present: Tensor) -> list[list[Any]]:
    return [row[keep].tolist() for row, keep in zip(rows.cpu(), present.bool().cpu(), strict=True)]
