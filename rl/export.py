"""Save a policy as stock transformers and PEFT load it, and prove that what was saved is that policy.

Every model is run in float32, so that the comparison sees the weights and not the noise of bf16 arithmetic.
One model is in memory at a time.
"""

import gc
import shutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft import AutoPeftModelForCausalLM, PeftConfig, PeftModel
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

from rinr_core.errors import BadInput, RinrError
from rinr_core.models.loading import ModelSource
from rinr_core.records import Tokens

TOLERANCE = 0.05  # of what training changed
NOISE = 1e-4  # in log-probability, from float32 arithmetic
CANDIDATES = 5  # tokens at each position: a trained policy's first choice stays near certain under much damage
POSITIONS = 256  # in each episode
IN_FLOAT32 = {"dtype": torch.float32, "use_kernels": False}


class Weights(NamedTuple):
    model: str
    adapter: str | None = None
    rounded_to: str = "float32"  # a fully tuned model is stored more exactly than the run sampled and tested it


class Choices(NamedTuple):
    """What a model would say at each position of the episodes."""

    candidates: list[Tensor]  # for each episode, [positions, CANDIDATES]
    logprobs: Tensor
    greedy: Tensor


class Gap(NamedTuple):
    """How far a model is from the run's policy."""

    logprob: float  # the mean absolute difference
    greedy: int  # positions with another first choice


@dataclass(frozen=True)
class Comparison:
    form: str  # "adapter", or the precision of a whole model
    positions: int
    export: Gap
    base: Gap

    @property
    def holds(self) -> bool:
        close = self.export.logprob <= max(TOLERANCE * self.base.logprob, NOISE)
        return close and self.export.greedy <= TOLERANCE * self.base.greedy

    def __str__(self) -> str:
        return (
            f"Log-probabilities differ from the run's policy by {self.export.logprob:.2g} on average "
            f"(the base model: {self.base.logprob:.2g}), and the greedy token at {self.export.greedy} of "
            f"{self.positions:,} positions (the base model: {self.base.greedy})."
        )


def weights_of(source: ModelSource, policy: Path | None, tested_in: str) -> Weights:
    """`policy` is a version's folder, or None for the model that the run was given."""
    if not policy:
        return Weights(source.base, str(source.adapter) if source.adapter else None)
    if not policy.is_dir():
        raise BadInput(f"{policy} is missing, and it held the run's final policy.")
    is_adapter = (policy / "adapter_config.json").is_file()
    return Weights(source.base, str(policy)) if is_adapter else Weights(str(policy), rounded_to=tested_in)


def export_policy(
    source: ModelSource, weights: Weights, merge: bool, folder: Path, episodes_by: Callable[[Any], list[Tokens]]
) -> list[Comparison]:
    """Returns a comparison for each form that was tried. The last one holds, and that form is in `folder`."""
    logging.disable_progress_bar()
    source.tokenizer.save_pretrained(folder)
    episodes = episodes_by(source.tokenizer)
    if episodes_by(AutoTokenizer.from_pretrained(folder)) != episodes:
        raise RinrError("The saved tokenizer does not give the run's tokens, so nothing was exported.")
    policy = _choices(partial(_load, weights), source.device, episodes)

    def gap(load: Callable[[], Any]) -> Gap:
        other = _choices(load, source.device, episodes, policy.candidates)
        return Gap((other.logprobs - policy.logprobs).abs().mean().item(), int((other.greedy != policy.greedy).sum()))

    untrained = Weights(source.base)
    base = Gap(0.0, 0) if weights == untrained else gap(partial(_load, untrained))
    if weights != untrained and base.logprob <= NOISE:  # any export would pass
        raise BadInput(f"{weights.adapter or weights.model} does nothing: it answers just as its base model does.")

    tried = []
    for form in ["adapter"] if weights.adapter and not merge else ["bfloat16", "float32"]:
        _save(weights, form, folder)
        auto = AutoPeftModelForCausalLM if form == "adapter" else AutoModelForCausalLM
        export = gap(partial(auto.from_pretrained, folder, **IN_FLOAT32))
        tried.append(Comparison(form, len(policy.greedy), export, base))
        if tried[-1].holds:
            return tried
    raise RinrError(f"The reloaded export is not the run's policy, so nothing was exported. {tried[-1]}")


def _load(weights: Weights) -> Any:
    try:
        model = AutoModelForCausalLM.from_pretrained(
            weights.model, **IN_FLOAT32 | {"dtype": weights.rounded_to}
        ).float()
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Found missing adapter keys")  # PEFT would leave those layers untrained
            return PeftModel.from_pretrained(model, weights.adapter, torch_device="cpu") if weights.adapter else model
    except (OSError, SafetensorError, RuntimeError, ValueError, UserWarning) as error:
        raise BadInput(f"The weights in {weights.adapter or weights.model} do not load: {error!s:.200}") from error


def _save(weights: Weights, form: str, folder: Path) -> None:
    if weights.adapter and form == "adapter":
        config = PeftConfig.from_pretrained(weights.adapter)
        config.base_model_name_or_path, config.task_type, config.inference_mode = weights.model, "CAUSAL_LM", True
        config.save_pretrained(folder)
        for file in Path(weights.adapter).glob("adapter_model.*"):
            shutil.copyfile(file, folder / file.name)
        return
    for file in folder.glob("model*.safetensors*"):  # of the precision that was tried before
        file.unlink()
    gc.collect()
    model = _load(weights).merge_and_unload() if weights.adapter else _load(weights)
    model.to(getattr(torch, form)).save_pretrained(folder)  # rounded once, after the merge
    for file in folder.glob("*.safetensors"):  # written for their owner only, and a server may run as another user
        shutil.copymode(folder / "config.json", file)


def _choices(
    load: Callable[[], Any], device: str, episodes: Sequence[Tokens], candidates: list[Tensor] | None = None
) -> Choices:
    """For the given candidates, or else the model's own."""
    gc.collect()  # the model before this one may be held by reference cycles
    model, asked, scores, greedy = load().to(device).eval(), [], [], []
    for number, episode in enumerate(episodes):
        before_own = torch.tensor(episode.sampled, device=device).nonzero()[:POSITIONS, 0] - 1
        ids = torch.tensor([episode.ids[: int(before_own[-1]) + 1]], device=device)
        with torch.no_grad():
            logprobs = model(input_ids=ids, logits_to_keep=before_own, use_cache=False).logits[0].log_softmax(-1)
        asked.append(candidates[number] if candidates else logprobs.topk(CANDIDATES).indices)
        scores.append(logprobs.gather(1, asked[-1]))
        greedy.append(logprobs.argmax(-1))
    return Choices(asked, torch.cat(scores), torch.cat(greedy))
