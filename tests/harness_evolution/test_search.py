import pytest

from harness_evolution.demonstrations import release
from harness_evolution.edits import ChangeInstructions, DeleteSkill
from harness_evolution.embedded import EmbeddedReflector
from harness_evolution.reflector import Proposal
from harness_evolution.search import EvolveSettings, Search
from rinr_core.harness import Harness, Skill
from rinr_core.journal import Journal
from rinr_core.models.protocols import Reply
from rinr_core.records import Criterion, Message
from rinr_core.store import RunStore
from rubrics.construction import build_rubric
from tasks_harbor.grounds import Grounds
from tasks_harbor.splits import SplitSettings, split, tasks_in
from tasks_harbor.trials import TrialRunner
from tests.support import Scripted, make_task

OPERATIONS = {"double": lambda n: f"ref{2 * n}x", "negate": lambda n: f"ref{-n}x"}


def task(operation, number):
    reference = OPERATIONS[operation](number)
    kind = Criterion(name=f"step 1: {operation}", check="format", settings={"pattern": ""}, weight=0)
    return make_task(
        f"please {operation} {number} now", reference, rubric=(*build_rubric(reference), kind), family=operation
    )


SPLITS = split([task(name, n) for name in OPERATIONS for n in range(1, 200)], SplitSettings(), 0, {})


def imitator(messages, _):
    """Does what the last example did."""
    *shown, request = [message.text.split() for message in messages if message.role == "user"]
    return f"Answer: {OPERATIONS[shown[-1][1]](int(request[2]))}" if shown else "I cannot."


class Recording(EmbeddedReflector):
    def __init__(self, edit=None):
        self.briefings, self.edit = [], edit

    def propose(self, briefing):
        self.briefings.append(briefing)
        return Proposal(edit=self.edit, reason="") if self.edit else super().propose(briefing)


def evolve(folder, script, reflector=None, harness=None, demonstrations=8, steps=4):
    store = RunStore(folder)
    search = Search(
        EvolveSettings(steps=steps, survey=40),
        reflector or Recording(),
        release(SPLITS.train, demonstrations, 0),
        SPLITS.train,
        SPLITS.dev,
        TrialRunner(Grounds()),
        store,
        Journal(store.events),
        seed=0,
    )
    return search, store.harness(search.evolve(Scripted(script), harness or Harness(), 1).harness)


def test_each_kind_of_failure_gets_a_skill_that_holds_on_unseen_tasks(tmp_path):
    search, harness = evolve(tmp_path, imitator)
    assert [skill.scope.when for skill in harness.skills] == [("double",), ("negate",)]
    assert [step.accepted for step in search.steps] == [True, True, False]
    assert all(t.grade.passed for t in search.runner.run_trials(Scripted(imitator), harness, tasks_in(SPLITS.test)))


def test_the_reflector_sees_no_reference_and_no_held_out_task(tmp_path):
    search, _ = evolve(tmp_path, lambda *_: "I cannot.")
    shown = str(search.reflector.briefings)
    released = {demonstration.example[-1].text.removeprefix("Answer: ") for demonstration in search.demonstrations}
    assert sum(task.instruction in shown for task in tasks_in(SPLITS.train)) >= 40
    assert not any(task.instruction in shown for task in tasks_in(SPLITS.dev + SPLITS.gate + SPLITS.test))
    assert {task.reference for task in tasks_in(SPLITS.train) if task.reference in shown} == released


def test_own_successes_become_examples_and_leave_the_train_set(tmp_path):
    def sometimes(messages, sampling):
        _, operation, number, _ = messages[-1].text.split()
        lucky = len(messages) == 2 and int(number) % 4 == 0
        return f"Answer: {OPERATIONS[operation](int(number))}" if lucky else imitator(messages, sampling)

    search, harness = evolve(tmp_path, sometimes, demonstrations=0)
    quoted = set(harness.quoted_requests())
    assert (
        quoted
        and {t.instruction for t in tasks_in(SPLITS.train)} - {t.instruction for t in tasks_in(search.train)} == quoted
    )


def test_a_rambling_policy_is_told_to_be_brief(tmp_path):
    def rambler(messages, _):
        _, operation, number, _ = messages[-1].text.split()
        return (
            f"Answer: {OPERATIONS[operation](int(number))}" if "brief" in messages[0].text else Reply("So", 9, "tokens")
        )

    assert "Be brief" in evolve(tmp_path, rambler)[1].instructions


def test_a_skill_that_only_harms_is_deleted(tmp_path):
    def distractible(messages, _):
        _, operation, number, _ = messages[-1].text.split()
        return "Eh?" if len(messages) > 2 else f"Answer: {OPERATIONS[operation](int(number))}"

    example = (Message(role="user", text="hello"), Message(role="assistant", text="Answer: hi"))
    harness = Harness(skills=[Skill(name="noise", description="x", examples=[example])])
    assert evolve(tmp_path, distractible, harness=harness)[1].skills == ()


def test_an_edit_that_breaks_solved_tasks_is_refused_though_it_gains(tmp_path):
    def trading(messages, _):
        _, operation, number, _ = messages[-1].text.split()
        easy = int(number) % 4 == 0
        return f"Answer: {OPERATIONS[operation](int(number)) if easy != ('Trade' in messages[0].text) else 0}"

    search, harness = evolve(tmp_path, trading, Recording(ChangeInstructions(instructions="Trade.")), steps=1)
    assert (search.steps[0].evidence.verdict, harness) == ("regression", Harness())


def test_an_invalid_edit_costs_no_dev_rollout(tmp_path):
    search, _ = evolve(tmp_path, imitator, Recording(DeleteSkill(name="ghost")), steps=1)
    assert (search.steps[0].evidence.verdict, search.runner.ledger.spent.rollouts) == ("invalid", 40)


def test_a_reflector_that_fails_stops_the_search(tmp_path):
    class Broken:
        def propose(self, briefing):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        evolve(tmp_path, imitator, Broken())
