import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rinr_core.errors import BadInput
from tasks_harbor.splits import NAMES, SplitSettings, question_link, source_groups, split, tasks_in
from tests.support import make_task

TASKS = [make_task(f"question {i}", links=(f"chat {i // 2}",)) for i in range(400)]


def homes(splits):
    return {task.id: name for name in (*NAMES, "set_aside") for task in tasks_in(getattr(splits, name))}


@given(st.lists(st.lists(st.sampled_from("abcdefghijkl"), max_size=3), max_size=15))
def test_groups_are_the_connected_components(links):
    tasks = [make_task(f"t{i}", links=own) for i, own in enumerate(links)]
    expected = []
    for task in tasks:
        touching = [group for group in expected if any(set(task.links) & set(other.links) for other in group)]
        expected = [group for group in expected if group not in touching] + [[task, *(t for g in touching for t in g)]]
    assert {frozenset(t.id for t in g) for g in source_groups(tasks)} == {frozenset(t.id for t in g) for g in expected}


def test_a_conversation_and_its_duplicates_stay_together_in_any_order():
    tasks = [*TASKS, *(make_task(f"QUESTION  {i}?") for i in range(50))]
    where = homes(split(tasks, SplitSettings(), 0, {}))
    assert all(where[f"question {i}"] == where[f"question {i ^ 1}"] == where[f"QUESTION  {i}?"] for i in range(50))
    assert homes(split(random.Random(0).sample(tasks, len(tasks)), SplitSettings(), 0, {})) == where
    assert homes(split(tasks, SplitSettings(), 1, {})) != where


def test_stored_splits_hold_and_a_bridge_is_set_aside():
    first = split(TASKS, SplitSettings(), 0, {})
    bridge = make_task("bridge", links=(first.train[0][0].links[0], first.test[0][0].links[0]))
    follower = make_task("follower", links=first.test[1][0].links)
    where = homes(split([*TASKS, bridge, follower], SplitSettings(test=0.5), 7, first.assigned))
    assert where == {**homes(first), "bridge": "set_aside", "follower": "test"}


def test_a_group_that_the_given_harness_quotes_is_never_scored():
    quoted = split(TASKS, SplitSettings(), 0, {}).test[0]
    assert split(TASKS, SplitSettings(), 0, {}, [quoted[0].instruction]).set_aside == [quoted]


def test_too_few_groups_are_refused():
    with pytest.raises(BadInput, match="80 tasks give independent source groups for 27 train"):
        split(TASKS[:80], SplitSettings(), 0, {}).require_enough(to_learn=True)


def test_a_table_row_is_set_aside_however_it_is_quoted():
    row = make_task("One of: a, b.\n\nelm", links=(question_link("elm"),))
    for quote in ("Elm", "One of: a, b, c.\n\nelm"):
        assert split([*TASKS, row], SplitSettings(), 0, {}, [quote]).set_aside == [(row,)]


def test_a_task_for_evaluation_only_never_leaves_the_test_split():
    tasks = [make_task(f"q{i}", evaluation_only=i % 2 == 0, links=(f"pair {i // 4}",) * (i < 8)) for i in range(200)]
    earlier = split([task.model_copy(update={"evaluation_only": False}) for task in tasks], SplitSettings(), 0, {})
    for stored in ({}, earlier.assigned):
        splits = split(tasks, SplitSettings(), 0, stored)
        assert splits.train and not any(
            task.evaluation_only for task in tasks_in(splits.train + splits.dev + splits.gate)
        )
