import pytest

from rinr_core.budgets import Budget, Ledger, Spent
from rinr_core.errors import BadInput, BudgetSpent
from rinr_core.harness import Harness
from rinr_core.journal import Journal
from rinr_core.store import RunStore


def test_a_finished_step_is_not_repeated_and_a_torn_one_is(tmp_path):
    path = tmp_path / "events.jsonl"
    journal = Journal(path)
    journal.once("a", Spent, lambda: Spent(rollouts=1))
    journal.once("b", Spent, lambda: Spent(rollouts=2))
    path.write_bytes(path.read_bytes()[:-5])
    resumed = Journal(path)
    assert [resumed.once(key, Spent, lambda: Spent(rollouts=9)).rollouts for key in "ab"] == [1, 9]
    assert [spent.rollouts for spent in Journal(path).all(Spent)] == [1, 9]


def test_a_folder_has_one_run_and_one_writer(tmp_path):
    store = RunStore(tmp_path)
    with store.claim({"seed": 1}), pytest.raises(BadInput, match="Another command"), store.claim({"seed": 1}):
        pass
    with pytest.raises(BadInput, match="differs in seed"):
        store.check({"seed": 2})
    (tmp_path / "run.json").write_text('{"format": 2}')
    with pytest.raises(BadInput, match="Upgrade rinr"):
        store.check({"seed": 1})


def test_an_edited_version_is_noticed(tmp_path):
    store = RunStore(tmp_path)
    version = store.save_harness(Harness())
    (store.harness_folder(version) / "instructions.md").write_text("Other words.")
    with pytest.raises(BadInput, match="was edited"):
        store.harness(version)


@pytest.mark.parametrize("budget", [Budget(rollouts=100), Budget(tokens=850), Budget(minutes=100.5)])
def test_learning_leaves_room_for_gate_and_test(budget):
    ledger = Ledger(budget, 10, Spent(rollouts=30, tokens=150, seconds=1800, rollout_seconds=1800))
    ledger.held_back = 50
    ledger.require(20)
    with pytest.raises(BudgetSpent):
        ledger.require(21)
    with ledger.closing():
        ledger.require(50)
