from hypothesis import given
from hypothesis import strategies as st

from rinr_core.prefix_tree.tree import PrefixTree
from rinr_core.records import Tokens
from rl.micro_batches import Budget, plan
from rl.sequences import computed_ids

batches = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), max_size=10)


def groups(count, harness=100, task=30, size=4, reply=10):
    rows = [[0] * harness + [1 + g] * task + [100 + r] * reply for g in range(count) for r in range(size)]
    return dict(enumerate(rows))


def parts_of(planned):
    return [part for parts in planned.rounds for part in parts]


@given(batches, st.integers(1, 20), st.integers(1, 3), st.booleans())
def test_every_row_comes_once_within_the_budget_and_every_process_makes_every_round(rows, limit, processes, shared):
    planned = plan(dict(enumerate(rows)), [Budget(limit, False)], processes, shared)
    assert sorted(row for part in parts_of(planned) for row in part) == list(range(len(rows)))
    assert planned.rounds and {len(parts) for parts in planned.rounds} == {processes}
    for sequences in ([rows[row] for row in part] for part in parts_of(planned) if part):
        alike = len(set(map(tuple, sequences))) == 1
        assert alike or (shared and len(PrefixTree(sequences)) <= limit)


def test_a_compacted_episode_takes_the_room_of_its_tree():
    episode = Tokens()
    for turns in ([1, 2, 3], [4, 5]):
        episode.append([0] * 10)
        episode.append(turns, [0.0] * len(turns))
        episode.start_over()
    assert [len(computed_ids(episode, shared)) for shared in (True, False)] == [15, 25]


def test_cuts_fall_between_groups_even_where_more_rows_would_fit():
    parts = parts_of(plan(groups(4), [Budget(100 + 2 * 70 + 45, False)], 1))
    assert sorted(parts) == [list(range(8)), list(range(8, 16))]


def test_processes_share_a_batch_that_one_could_hold():
    assert sorted(map(len, parts_of(plan(groups(4), [Budget(10_000, False)], 2)))) == [8, 8]


def test_activations_are_recomputed_only_where_that_is_quicker_or_a_row_would_not_fit():
    def recomputes(nodes):
        return plan(groups(4), [Budget(nodes, False), Budget(10 * nodes, True)], 1).recompute

    assert [recomputes(nodes) for nodes in (130, 170, 240, 400)] == [True, True, False, False]
