"""Fast equals plain."""

import asyncio
import random
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from rinr_core.errors import BadInput
from rinr_core.models.local_sampler import LocalSampler
from rinr_core.models.protocols import Sampling
from rinr_core.prefix_tree.attention import EXACT_FOR
from rinr_core.prefix_tree.kv_pool import KVPool
from rinr_core.prefix_tree.logprobs import tree_logprobs
from rinr_core.prefix_tree.tree import PrefixTree, pack
from tests.models import gradients, load, plain_copy, plain_logprobs, save_tiny_model

batches = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), min_size=1, max_size=10)


def random_trie(seed, rows=12):
    """Branches at any depth, duplicates, prefixes of other rows, and several roots."""
    draws, sequences = random.Random(seed), [[]]
    for _ in range(rows):
        stem = draws.choice(sequences)
        stem = stem[: draws.choice([len(stem), draws.randint(0, len(stem))])]
        added = draws.choice([0, 1, 9, 70]) if len(stem) > 1 else 40
        sequences.append(stem + draws.choices(range(3, 250), k=added))
    return sequences[1:]


def sample_all(sampler, requests, stop_ids=frozenset()):
    async def together():
        return await asyncio.gather(*(sampler.sample(prompt, sampling, stop_ids) for prompt, sampling in requests))

    return asyncio.run(together())


@given(batches)
def test_each_prefix_is_one_node_and_sees_only_its_ancestors(sequences):
    tree = PrefixTree(sequences)
    prefixes = {}
    for sequence, path in zip(sequences, tree.paths, strict=True):
        assert tree.tokens[path].tolist() == sequence
        assert tree.depth[path].tolist() == list(range(len(sequence)))
        prefixes |= {node: tuple(sequence[: at + 1]) for at, node in enumerate(path)}
    assert len(tree) == len(prefixes) == len(set(prefixes.values()))
    for key, above in prefixes.items():
        for query, below in prefixes.items():
            assert (key <= query < tree.subtree_end[key]) == (below[: len(above)] == above)


@given(batches, st.integers(1, 20))
def test_packing_keeps_every_row_and_the_limit(sequences, limit):
    parts = pack(sequences, limit)
    assert sorted(row for part in parts for row in part) == list(range(len(sequences)))
    for rows in ([sequences[row] for row in part] for part in parts):
        assert len(PrefixTree(rows)) <= max(limit, *map(len, rows))


@pytest.mark.parametrize("architecture", EXACT_FOR)
def test_logprobs_gradients_and_greedy_output_equal_the_plain_ones(architecture, tmp_path):
    folder = save_tiny_model(tmp_path / "model", architecture, sliding_window=None)
    model, version = load(folder, tmp_path)
    plain = plain_copy(folder, tmp_path / version)
    for seed in range(3):
        sequences, draws = random_trie(seed), random.Random(seed)
        scored = [[at > 0 and draws.random() < 0.5 for at in range(len(ids))] for ids in sequences]
        fast, _ = tree_logprobs(model.network, sequences, scored, temperature=0.7)
        slow = torch.cat([plain_logprobs(plain, *row, 0.7) for row in zip(sequences, scored, strict=True)])
        weights = torch.randn_like(slow)
        for network, logprobs in ((model.network, fast), (plain, slow)):
            network.zero_grad()
            (weights * logprobs).mean().backward()
        assert (fast - slow).abs().max() < 1e-4
        assert (gradients(model.network) - gradients(plain)).abs().max() < 1e-4 * min(1, gradients(plain).abs().max())

    sampler = LocalSampler(model.network, KVPool(model.network, 0, 2048))
    completions = sample_all(sampler, [(ids, Sampling(12, 0.0, 0)) for ids in sequences], frozenset({0}))
    for ids, completion in zip(sequences, completions, strict=True):
        prompt = torch.tensor([ids], device=plain.device)
        assert completion.ids == plain.generate(prompt, max_new_tokens=12, do_sample=False)[0, len(ids) :].tolist()


def test_bfloat16_stays_close_to_the_plain_computation(tiny, tmp_path):
    model, version = load(tiny, tmp_path, dtype="bfloat16")
    plain, sequences = plain_copy(tiny, tmp_path / version), random_trie(0)
    scored = [[at > 0 for at in range(len(ids))] for ids in sequences]
    fast, _ = tree_logprobs(model.network, sequences, scored)
    slow = torch.cat([plain_logprobs(plain, *row) for row in zip(sequences, scored, strict=True)])
    (fast.mean() + slow.mean()).backward()
    assert (fast - slow).abs().mean() < 0.05
    assert torch.cosine_similarity(gradients(model.network), gradients(plain), dim=0) > 0.99


def test_a_sample_depends_on_neither_its_neighbours_nor_the_pool(tiny, tmp_path):
    model, version = load(tiny, tmp_path)
    prompts = random_trie(1)
    requests = [(ids, Sampling(5 + seed, 0.6, seed)) for ids in prompts for seed in range(3)]
    roomy = LocalSampler(model.network, KVPool(model.network, 0, 4096))
    cramped = LocalSampler(model.network, KVPool(model.network, 0, max(map(len, prompts)) + 7))
    alone = [sample_all(LocalSampler(model.network, KVPool(model.network, 0, 512)), [r])[0] for r in requests]
    for sampler in (roomy, roomy, cramped):
        assert [completion.ids for completion in sample_all(sampler, requests)] == [c.ids for c in alone]

    plain = plain_copy(tiny, tmp_path / version)
    for (prompt, _), completion in zip(requests, alone, strict=True):
        expected = plain_logprobs(
            plain, prompt + completion.ids, [False] * len(prompt) + [True] * len(completion.ids), 0.6
        )
        assert completion.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def test_samples_follow_the_models_distribution(tiny, tmp_path):
    model, version = load(tiny, tmp_path)
    plain, draws = plain_copy(tiny, tmp_path / version), 3000
    sampler = LocalSampler(model.network, KVPool(model.network, 0, 4096))
    counts = Counter(c.ids[0] for c in sample_all(sampler, [([5, 6], Sampling(1, 0.5, s)) for s in range(draws)]))
    chances, ids = (plain(torch.tensor([[5, 6]], device=plain.device)).logits[0, -1] / 0.5).softmax(-1).topk(10)
    observed, expected = [counts[i] for i in ids.tolist()], (chances * draws).tolist()
    assert chisquare([*observed, draws - sum(observed)], [*expected, draws - sum(expected)]).pvalue > 0.001


def test_a_failure_in_the_model_reaches_every_waiting_episode(tiny, tmp_path):
    model, _ = load(tiny, tmp_path, device="cpu")
    sampler = LocalSampler(model.network, KVPool(model.network, 0, 64))
    with pytest.raises(IndexError):
        sample_all(sampler, [([10**6], Sampling(2, 0.0, 0)), ([5], Sampling(2, 0.0, 0))])


@pytest.mark.parametrize(
    ("architecture", "settings", "reason"),
    [("gemma2", {}, "architecture is gemma2"), ("mistral", {"sliding_window": 16}, "sliding-window")],
)
def test_a_model_that_the_tree_would_get_wrong_is_refused(architecture, settings, reason, tmp_path):
    with pytest.raises(BadInput, match=reason):
        load(save_tiny_model(tmp_path, architecture, **settings), tmp_path)


def test_a_request_that_is_cancelled_while_it_waits_harms_no_other(tiny, tmp_path):
    model, _ = load(tiny, tmp_path)
    sampler = LocalSampler(model.network, KVPool(model.network, 0, 64))

    async def one_gives_up():
        gone, kept = (asyncio.create_task(sampler.sample([5], Sampling(n, 0.0, 0), frozenset())) for n in (1, 2))
        for _ in range(3):
            await asyncio.sleep(0)
        gone.cancel()
        return await kept

    assert len(asyncio.run(one_gives_up()).ids) == 2


def test_the_attention_that_a_gpu_takes_gives_the_same(tiny, tmp_path, monkeypatch):
    model, _ = load(tiny, tmp_path, device="cpu")
    sequences = random_trie(2)
    scored = [[at > 0 for at in range(len(ids))] for ids in sequences]
    on_cpu, _ = tree_logprobs(model.network, sequences, scored)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    as_on_gpu, _ = tree_logprobs(model.network, sequences, scored)
    assert 0 < (on_cpu - as_on_gpu).abs().max() < 1e-4  # another kernel, so not the same to the bit
