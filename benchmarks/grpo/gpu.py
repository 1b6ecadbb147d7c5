"""The update alone, on 4B models with random weights, so that nothing is downloaded."""

import math
import random
from dataclasses import dataclass
from importlib.util import find_spec
from types import SimpleNamespace

import torch
from tokenizers import Tokenizer, decoders, models
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from grpo import ours, stock
from grpo.workloads import GROUP_SIZE, alternating
from rinr_core.models.loading import find_model
from rinr_core.models.settings import ModelSettings
from rinr_core.prefix_tree import gated_delta_kernels
from rinr_core.records import Tokens

BOTH = {"hidden_size": 2560, "tie_word_embeddings": True, "eos_token_id": 0, "max_position_embeddings": 32768}
DENSE = BOTH | {"model_type": "qwen3", "vocab_size": 151936, "num_hidden_layers": 36, "intermediate_size": 9728}
DENSE |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
HYBRID = BOTH | {"model_type": "qwen3_5_text", "vocab_size": 248320, "num_hidden_layers": 32, "intermediate_size": 9216}
HYBRID |= {"num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256}
HYBRID |= {"linear_num_key_heads": 16, "linear_num_value_heads": 32}
TRL_SETTINGS = [{"micro_batch": size, "recompute": size > 4} for size in (2, 4, 8, 16)]


@dataclass
class Update:
    config: dict
    harness_tokens: int
    task_tokens: int
    completion_tokens: int
    groups: int = 8

    def episodes(self, step):
        draws, vocabulary = random.Random(step), range(1, self.config["vocab_size"])
        harness, rows = draws.choices(vocabulary, k=self.harness_tokens), []
        for _ in range(self.groups):
            prompt = harness + draws.choices(vocabulary, k=self.task_tokens)
            for first in draws.sample(vocabulary, GROUP_SIZE):
                rows.append(tokens := Tokens())
                tokens.append(prompt)
                completion = [first, *draws.choices(vocabulary, k=self.completion_tokens - 1)]
                tokens.append(completion, [-math.log(len(vocabulary))] * len(completion))
        return rows


def save_model(config, folder):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}assistant: "
    letters = {token: number for number, token in enumerate(["<end>", *map(chr, range(32, 127))])}
    tokenizer = Tokenizer(models.BPE(letters, []))
    tokenizer.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>", chat_template=template).save_pretrained(
        folder
    )
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config), dtype=torch.bfloat16)
    model.save_pretrained(folder)
    return {"billion_weights": model.num_parameters() / 1e9}


def our_update(update, folder, steps, micro_batch_gb):
    def sample(step, _):
        return (episodes := update.episodes(step)), alternating(len(episodes))

    # No sampler made these tokens, so its gap means nothing.
    return ours.train(_source(folder), steps, sample, max_sampler_gap=1e9, micro_batch_gb=micro_batch_gb)


def stock_update(update, folder, steps, settings):
    def roll_out(_, trainer):
        return stock.as_rollouts(update.episodes(trainer.state.global_step))

    source, prompts = _source(folder), [""] * (update.groups * steps)
    try:
        model = stock.model_of(source, "sdpa")
        return stock.train(source, model, prompts, steps, lambda rows: alternating(len(rows)), roll_out, **settings)
    except torch.OutOfMemoryError:
        return None


def recurrent_kernels():
    """Whether each side has Triton kernels for recurrent layers. The ratio is fair only if both have, or neither."""
    like = SimpleNamespace(device=torch.device("cuda" if torch.cuda.is_available() else "cpu"), dtype=torch.bfloat16)
    return {"rinr_has_kernels": int(gated_delta_kernels.suit(like)), "trl_has_kernels": int(bool(find_spec("fla")))}


def _source(folder):
    return find_model(ModelSettings(name=str(folder), dtype="bfloat16"))
