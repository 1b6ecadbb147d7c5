"""The engine's fused layers sample what the stock model and PEFT would."""

import asyncio

import pytest
import torch
from peft import LoraConfig, get_peft_model

from rinr_core.models.local import LocalEngine
from rinr_core.models.protocols import Sampling
from tests.models import (
    plain_copy,
    plain_logprobs,
    save_random_adapter,
    save_tiny_model,
    source_of,
    with_lively_norms_and_biases,
)
from tests.trees import KINDS, random_trie, save_kind

TEMPERATURE = 0.6


def gap(engine, plain, rows=6, tokens=12):
    prompts = [prompt for prompt in random_trie(0, rows) for _ in range(3)]

    async def together():
        samplings = [Sampling(tokens + seed % 5, TEMPERATURE, seed) for seed in range(len(prompts))]
        return await asyncio.gather(
            *(engine.sample(p, s, frozenset()) for p, s in zip(prompts, samplings, strict=True))
        )

    gaps = []
    for prompt, (ids, logprobs) in zip(prompts, asyncio.run(together()), strict=True):
        expected = plain_logprobs(plain, prompt + ids, [False] * len(prompt) + [True] * len(ids), TEMPERATURE)
        gaps.append((expected.cpu() - torch.tensor(logprobs)).abs())
    return torch.cat(gaps)


@pytest.mark.parametrize("kind", KINDS)
def test_it_takes_up_an_adapter_and_drops_it_again(kind, tmp_path):
    folder = with_lively_norms_and_biases(save_kind(tmp_path / "model", kind))
    engine = LocalEngine(source := source_of(folder))
    for weights in (save_random_adapter(source, tmp_path / "adapter"), None):
        engine.serve(weights)
        gaps = gap(engine, plain_copy(folder, weights), rows=3)
        assert gaps.mean() < 2e-5 and gaps.max() < 1e-3  # a recurrent layer can magnify one token's rounding


def test_a_given_adapter_may_leave_layers_out_and_have_ranks_of_its_own(tmp_path):
    folder = with_lively_norms_and_biases(save_tiny_model(tmp_path / "model", attention_bias=True, mlp_bias=True))
    lora = LoraConfig(r=4, target_modules=["v_proj", "up_proj"], rank_pattern={"up_proj": 8}, init_lora_weights=False)
    get_peft_model(plain_copy(folder, None), lora).save_pretrained(adapter := tmp_path / "adapter")
    assert gap(LocalEngine(source := source_of(adapter)), plain_copy(folder, adapter)).max() < 2e-4
    assert source.lora_rank == 8


def test_bfloat16_stays_close(tiny, tmp_path):
    engine = LocalEngine(source := source_of(tiny, dtype="bfloat16"))
    engine.serve(adapter := save_random_adapter(source, tmp_path))
    assert gap(engine, plain_copy(tiny, adapter)).mean() < 0.05 < gap(engine, plain_copy(tiny, None)).mean()
