"""Fast equals plain, in sampling."""

import asyncio
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

from rinr_core.models.batch_sampler import PREFILL_TOKENS
from rinr_core.models.local_sampler import sampler_for
from rinr_core.models.protocols import Sampling
from rinr_core.prefix_tree.attention import NAME
from tests.models import plain_logprobs, save_tiny_model
from tests.trees import KINDS, open_model, random_trie, save_kind

ROOMY = 2**24
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
# What the tree does not cover: capped and scaled logits, dropout, experts, recurrence, and state that is no cache.
PLAIN_KINDS = {
    "gemma2": {"final_logit_softcapping": 1.0, "sliding_window": 7},
    "granite": {"logits_scaling": 3.0},
    "gpt2": {},
    "mixtral": {"num_local_experts": 3},
    "bamba": {"attn_layer_indices": [1], "mamba_n_heads": 8, "mamba_d_state": 8, "mamba_chunk_size": 8},
    "mamba": {},
    "rwkv": {},
    "phi3": {"original_max_position_embeddings": 12, "rope_parameters": LONGROPE},
}
on_both_samplers = pytest.mark.parametrize("attention", [NAME, "eager"])


def sample_all(sampler, requests, stop_ids=frozenset()):
    async def together():
        return await asyncio.gather(*(sampler.sample(prompt, sampling, stop_ids) for prompt, sampling in requests))

    return asyncio.run(together())


def assert_as_stock(plain, requests, completions):
    for (prompt, sampling), (ids, logprobs) in zip(requests, completions, strict=True):
        scored = [False] * len(prompt) + [True] * len(ids)
        expected = plain_logprobs(plain, prompt + ids, scored, sampling.temperature or 1.0)
        assert logprobs == pytest.approx(expected.tolist(), abs=2e-4)


def count_tokens(model):
    """A list that grows by the number of tokens in each forward pass."""
    counts = []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel()))
    return counts


@pytest.mark.parametrize("kind", KINDS)
def test_a_sample_depends_on_neither_its_neighbours_nor_the_pool(kind, tmp_path):
    folder = save_kind(tmp_path, kind)
    model, plain = open_model(folder, lora=kind == "llama"), open_model(folder, "eager", lora=kind == "llama")
    prompts = random_trie(1, rows=5)
    requests = [(ids, Sampling(3 + seed, 0.6, seed)) for ids in prompts for seed in range(2)]
    roomy, cramped = sampler_for(model, ROOMY, 0), sampler_for(model, 0, max(map(len, prompts)) + 12)
    first = sample_all(roomy, requests)
    assert_as_stock(plain, requests, first)
    for sampler in (roomy, cramped):
        again = sample_all(sampler, requests[::-1])[::-1]
        assert [completion.ids for completion in again] == [completion.ids for completion in first]

    [greedy] = sample_all(roomy, [(prompts[0], Sampling(4, 0.0, 0))], frozenset({0}))
    generated = plain.generate(torch.tensor(prompts[:1], device=plain.device), max_new_tokens=4, do_sample=False)
    assert prompts[0] + greedy.ids == generated[0].tolist()


def test_recurrent_states_stay_within_their_memory_and_none_is_missed(tmp_path):
    recurrent = save_kind(tmp_path / "text", "qwen3.5")
    model, budget = open_model(recurrent, lora=False), 2**18
    sampler, turns, held = sampler_for(model, budget, 0), [], []

    def measure(*_):
        tensors = [x for layer in sampler._pool._states.values() for state in layer.values() for x in state]
        held.append(sum(x.untyped_storage().nbytes() for x in tensors))

    async def episode(seed):
        ids = [*range(10, 20), 30 + seed % 3]
        for turn in range(3):
            request = (ids, Sampling(1 + (seed + turn) % 3, 1.0, seed))
            turns.append((request, completion := await sampler.sample(*request, frozenset())))
            ids = ids + completion.ids + [7] * (seed % 2)

    async def together():
        await asyncio.gather(*map(episode, range(7)))

    model.get_decoder().register_forward_hook(measure)
    asyncio.run(together())
    assert budget // 4 < max(held) <= budget // 2
    assert_as_stock(open_model(recurrent, "eager", lora=False), *zip(*turns, strict=True))


def test_a_recurrent_model_resumes_at_ends_of_turns_at_prompts_and_at_branches(tmp_path):
    recurrent = save_kind(tmp_path / "text", "qwen3.5")
    model = open_model(recurrent, lora=False)
    sampler, counts, harness = sampler_for(model, ROOMY, 0), count_tokens(model), list(range(10, 60))

    def cost(prompt):
        counts.clear()
        [completion] = sample_all(sampler, [(prompt, Sampling(3, 0.0, 0))])
        assert counts[1:] == [1, 1]
        return counts[0], prompt + completion.ids

    _, turn = cost([*harness, 3, 3, 3])
    assert cost([*turn, 8, 8])[0] == 3  # the last sampled token, and two new ones
    assert cost([*harness, 3, 3, 3])[0] == 1
    assert cost([*harness, 4, 4, 4])[0] == 53  # only now is the end of the harness known to be a branch point
    assert cost([*harness, 5, 5, 5])[0] == 3
    sampler.clear()
    assert cost([*harness, 5, 5, 5])[0] == 53


@pytest.mark.parametrize("architecture", PLAIN_KINDS)
def test_any_other_model_is_sampled_as_its_own_forward_pass_says(architecture, tmp_path):
    model = open_model(save_tiny_model(tmp_path, architecture, **PLAIN_KINDS[architecture]), "eager", lora=False)
    prompts = [list(range(5, 15)), list(range(25, 35)), [9, 8, 7]]
    requests = [(ids, Sampling(5 - 2 * seed, 0.6, seed)) for ids in prompts for seed in (1, 0)]
    completions = sample_all(sampler_for(model.train(), ROOMY, 0), requests)
    assert model.training
    alone = sample_all(sampler_for(model.eval(), 0, 15), requests)
    assert [completion.ids for completion in completions] == [completion.ids for completion in alone]
    for (prompt, _), (ids, logprobs) in zip(requests[:2], completions, strict=False):
        for at, token in enumerate(ids):
            logits = model(torch.tensor([prompt + ids[:at]])).logits[0, -1]
            assert logprobs[at] == pytest.approx((logits / 0.6).log_softmax(-1)[token].item(), abs=2e-4)


def test_both_samplers_draw_the_same_tokens_stop_at_the_same_ids_and_read_a_prompt_once(tiny):
    prompt = [5] * (PREFILL_TOKENS["cpu"] + 1)
    requests, stop_ids = [(prompt, Sampling(6, 1.0, seed)) for seed in range(6)], frozenset(range(60))
    drawn = []
    for model in (open_model(tiny), open_model(tiny, "eager")):
        counts = count_tokens(model)
        drawn.append([ids for ids, _ in sample_all(sampler_for(model, ROOMY, 0), requests, stop_ids)])
        assert counts[0] == len(prompt) and max(counts[1:]) <= len(requests)
    assert drawn[0] == drawn[1]
    assert len(set(map(len, drawn[0]))) > 1
    assert all(not stop_ids & set(ids[:-1]) and (ids[-1] in stop_ids or len(ids) == 6) for ids in drawn[0])


def test_samples_follow_the_models_distribution(tiny):
    plain, sampler, draws = open_model(tiny, "eager"), sampler_for(open_model(tiny), ROOMY, 0), 3000
    counts = Counter(c.ids[0] for c in sample_all(sampler, [([5, 6], Sampling(1, 0.5, s)) for s in range(draws)]))
    chances, ids = (plain(torch.tensor([[5, 6]], device=plain.device)).logits[0, -1] / 0.5).softmax(-1).topk(10)
    observed, expected = [counts[i] for i in ids.tolist()], (chances * draws).tolist()
    assert chisquare([*observed, draws - sum(observed)], [*expected, draws - sum(expected)]).pvalue > 0.001


@on_both_samplers
def test_a_failure_in_the_model_reaches_every_waiting_episode_and_no_later_one(tiny, attention):
    sampler = sampler_for(open_model(tiny, attention, lora=False), 0, 64)
    with pytest.raises(IndexError):
        sample_all(sampler, [([10**6], Sampling(2, 0.0, 0)), ([5], Sampling(2, 0.0, 0))])
    with pytest.raises(ValueError, match="do not fit"):
        sample_all(sampler, [([5], Sampling(64, 0.0, 0))])
    assert len(sample_all(sampler, [([5], Sampling(2, 0.0, 0))])[0].ids) == 2


@on_both_samplers
@pytest.mark.parametrize("rounds", [3, 7])  # while it waits, and while it runs
def test_a_request_that_is_cancelled_harms_no_other(tiny, attention, rounds):
    sampler, kept = sampler_for(open_model(tiny, attention, lora=False), 0, 64), ([5], Sampling(8, 1.0, 1))

    async def one_gives_up():
        gone, staying = (asyncio.create_task(sampler.sample(*r, frozenset())) for r in (([6], kept[1]), kept))
        for _ in range(rounds):
            await asyncio.sleep(0)
        assert gone.cancel()
        return await staying

    assert asyncio.run(one_gives_up()).ids == sample_all(sampler, [kept])[0].ids
