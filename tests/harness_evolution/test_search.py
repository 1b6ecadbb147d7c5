from itertools import count

import pytest

from harness_evolution.attribution import review
from harness_evolution.bounds import Bounds
from harness_evolution.demonstrations import release
from harness_evolution.edits import AddSkill, ChangeContext, ChangeInstructions, DeleteSkill
from harness_evolution.embedded import EmbeddedReflector
from harness_evolution.plan import most_rollouts
from harness_evolution.records import Citation, Proposal
from harness_evolution.rig import Rig
from harness_evolution.search import Search
from harness_evolution.settings import EvolveSettings
from harness_evolution.survey import Survey
from rinr_core.agent.history import ContextSettings
from rinr_core.agent.tools import FunctionTool
from rinr_core.budgets import Budget, Ledger, Spent
from rinr_core.errors import Fault, RinrError
from rinr_core.harness import Harness, Scope, Skill
from rinr_core.journal import Journal
from rinr_core.models.protocols import Reply
from rinr_core.records import Criterion, Message
from rinr_core.store import RunStore
from rubrics.construction import build_rubric
from tasks_harbor.grounds import Grounds
from tasks_harbor.splits import SplitSettings, split, tasks_in
from tasks_harbor.trials import TrialRunner
from tests.encoders import stem_encoder  # noqa: F401
from tests.support import Scripted, make_task

OPERATIONS = {"double": lambda n: f"ref{2 * n}x", "negate": lambda n: f"ref{-n}x"}


def task(operation, number):
    reference = OPERATIONS[operation](number)
    kind = Criterion(name=f"step 1: {operation}", check="format", settings={"pattern": ""}, weight=0)
    return make_task(
        f"please {operation} {number} now", reference, rubric=(*build_rubric(reference), kind), family=operation
    )


SPLITS = split([task(name, n) for name in OPERATIONS for n in range(1, 200)], SplitSettings(), 0, {})


def right_if(condition):
    """A policy that is right where the condition holds of the system message, the operation and the number."""

    def script(messages, _):
        _, operation, number, _ = messages[-1].text.split()
        is_right = condition(messages[0].text, operation, int(number))
        return f"Answer: {OPERATIONS[operation](int(number)) if is_right else 0}"

    return script


def imitator(messages, _):
    """Does what the last example did."""
    *shown, request = [message.text.split() for message in messages if message.role == "user"]
    return f"Answer: {OPERATIONS[shown[-1][1]](int(request[2]))}" if shown else "I cannot."


def advice(text, *when):
    return Skill(name=text.lower(), description="x", guidance=text, scope=Scope(when=when))


class Recording(EmbeddedReflector):
    """Proposes what `edit_for` makes of the number of the call, if there is such a function."""

    def __init__(self, edit_for=None):
        self.briefings, self.edit_for, self.calls = [], edit_for, count()

    async def propose(self, briefing):
        self.briefings.append(briefing)
        if not self.edit_for:
            return await super().propose(briefing)
        cited = [Citation(task=seen.task) for seen in briefing.focus[:1] + briefing.current[:2]]
        edit = self.edit_for(next(self.calls))
        return edit and Proposal(edit=edit, reason="", cited=cited, predicted_gain=0.5)


def listed(*edits):
    return Recording(lambda call: edits[call] if call < len(edits) else None)


def useless(call):
    return ChangeInstructions(instructions="Mind" + "!" * call)


def search_in(folder, reflector=None, runner=None, approver=None, **settings):
    store, settings = (
        RunStore(folder),
        EvolveSettings(**{"steps": 4, "demonstrations": 8, "scopes": "words"} | settings),
    )
    bounds = Bounds(tasks_in(SPLITS.train), release(SPLITS.train, settings.demonstrations, 0), [], 4000)
    parts = (SPLITS.train, SPLITS.dev, runner or TrialRunner(Grounds()), store, Journal(store.events), 0)
    return Search(settings, reflector or Recording(), bounds, *parts, approver=approver)


def evolve(folder, script, reflector=None, harness=None, **settings):
    search = search_in(folder, reflector, **settings)
    return search, search.store.harness(search.evolve(Scripted(script), harness or Harness(), 1).harness)


def verdicts(search):
    return [candidate.evidence.verdict for candidate in search.history]


def test_each_kind_of_failure_gets_a_skill_that_holds_on_unseen_tasks(tmp_path):
    search, harness = evolve(tmp_path, imitator)
    assert [skill.scope.when for skill in harness.skills] == [("double",), ("negate",)]
    assert [bool(step.winner) for step in search.steps] == [True, True, False]
    assert search.runner.ledger.spent.rollouts <= most_rollouts(search.settings, len(SPLITS.dev), 1, 0)
    assert all(t.grade.passed for t in search.runner.run_trials(Scripted(imitator), harness, tasks_in(SPLITS.test)))


@pytest.mark.usefixtures("stem_encoder")
def test_a_learnt_skill_also_reaches_other_wordings(tmp_path):
    _, harness = evolve(tmp_path, imitator, scopes="meaning")
    assert [skill.name for skill in harness.skills_for("please doubling 7 now")] == ["double"]


def test_the_reflector_sees_no_reference_and_no_held_out_task(tmp_path):
    search, _ = evolve(tmp_path, lambda *_: "I cannot.")
    shown = str(search.reflector.briefings)
    released = {shown.example[-1].text.removeprefix("Answer: ") for shown in search.bounds.demonstrations}
    assert sum(task.instruction in shown for task in tasks_in(SPLITS.train)) >= 40
    assert not any(task.instruction in shown for task in tasks_in(SPLITS.dev + SPLITS.gate + SPLITS.test))
    assert {task.reference for task in tasks_in(SPLITS.train) if task.reference in shown} == released


def test_own_successes_become_examples_and_leave_the_train_set(tmp_path):
    def sometimes(messages, sampling):
        _, operation, number, _ = messages[-1].text.split()
        lucky = len(messages) == 2 and int(number) % 3 == 0
        return f"Answer: {OPERATIONS[operation](int(number))}" if lucky else imitator(messages, sampling)

    search, harness = evolve(tmp_path, sometimes, demonstrations=0)
    quoted = set(harness.quoted_requests())
    left = {t.instruction for t in tasks_in(SPLITS.train)} - {t.instruction for t in tasks_in(search.train)}
    assert quoted and left == quoted


def test_a_rambling_policy_is_told_to_be_brief(tmp_path):
    def rambler(messages, sampling):
        return (
            right_if(lambda *_: True)(messages, sampling) if "brief" in messages[0].text else Reply("So", 9, "tokens")
        )

    assert "Be brief" in evolve(tmp_path, rambler)[1].instructions


def test_a_skill_that_only_harms_is_deleted(tmp_path):
    def distractible(messages, sampling):
        return "Eh?" if len(messages) > 2 else right_if(lambda *_: True)(messages, sampling)

    example = (Message(role="user", text="hello"), Message(role="assistant", text="Answer: hi"))
    harness = Harness(skills=[Skill(name="noise", description="x", examples=[example])])
    assert evolve(tmp_path, distractible, harness=harness)[1].skills == ()


def test_an_edit_that_breaks_solved_tasks_is_refused_though_it_gains(tmp_path):
    trading = right_if(lambda system, _, number: (number % 5 == 0) != ("Trade" in system))
    search, harness = evolve(tmp_path, trading, listed(ChangeInstructions(instructions="Trade.")), steps=1)
    assert (verdicts(search), harness) == (["regression"], Harness())


def test_a_race_sends_one_edit_to_dev_and_the_runner_up_goes_next(tmp_path):
    script = right_if(lambda system, operation, n: "Harm" not in system and (operation in system.lower() or n % 3 == 0))
    skills = (advice("Harm"), advice("Double", "double"), advice("Negate", "negate"))
    search, harness = evolve(tmp_path, script, listed(*(AddSkill(skill=skill) for skill in skills)))
    first, second, *_ = search.steps
    assert sorted(c.evidence.verdict for c in first.candidates) == ["accepted", "screened out", "waiting"]
    assert [bool(c.evidence.pairs) for c in first.candidates].count(True) == 1
    assert (second.winner.parent, harness.skills) == (first.winner.harness, skills[1:])


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_of_rivals_for_one_skill_the_best_goes_to_dev(tmp_path, order):
    misses = {"Fair": 5, "Good": 11, "Best": 1000}
    script = right_if(lambda system, _, n: any(word in system and n % every for word, every in misses.items()))
    rivals = [advice(word, "double").model_copy(update={"name": "double"}) for word in misses]
    search, harness = evolve(tmp_path, script, listed(*(AddSkill(skill=rivals[at]) for at in order)), steps=1)
    assert (harness.skills, sorted(verdicts(search))) == ((rivals[2],), ["accepted", "outrun", "outrun"])


def test_flat_steps_explore_in_three_ways_and_then_hand_over(tmp_path):
    reflector = Recording(lambda call: useless(call) if call else AddSkill(skill=advice("Double", "double")))
    search = search_in(tmp_path, reflector, steps=20, candidates=1)
    script = right_if(lambda system, operation, _: operation in system.lower())
    assert search.evolve(Scripted(script), Harness(), 1).ended == "plateau"
    detours = ["another family", "another kind of edit", "an earlier branch"]
    assert [step.exploring for step in search.steps] == [None] * 4 + detours
    family, kind, branch = reflector.briefings[-3:]
    assert len(family.focus) == 6 and all("double" in seen.request for seen in family.focus)
    assert kind.kinds and "change instructions" not in kind.kinds
    assert branch.harness == Harness() and search.history[-1].parent == Harness().id


def test_an_edit_of_an_earlier_branch_must_beat_the_incumbent(tmp_path):
    edits = {0: AddSkill(skill=advice("Double", "double")), 6: AddSkill(skill=advice("Half", "double"))}
    script = right_if(lambda system, _, number: "Double" in system or ("Half" in system and number % 2))
    search, harness = evolve(tmp_path, script, Recording(lambda n: edits.get(n) or useless(n)), steps=7, candidates=1)
    assert search.history[-1].evidence.gain < 0 and harness.skills == (edits[0].skill,)


def test_the_search_can_change_how_much_of_a_result_is_kept(tmp_path):
    def noise(text: str) -> str:
        return text * 300

    def easily_lost(messages, sampling):
        if messages[-1].role == "user":
            return "noise(blah)"
        return right_if(lambda *_: len(messages[-1].text) < 300)(messages[:-2], sampling)

    edit, runner = (
        ChangeContext(context=ContextSettings(result_chars=200)),
        TrialRunner(Grounds({"noise": FunctionTool(noise)})),
    )
    assert evolve(tmp_path, easily_lost, listed(edit), runner=runner)[1].context == edit.context


def test_an_invalid_edit_gets_one_repair_and_costs_no_rollout(tmp_path):
    ghost, key = DeleteSkill(name="ghost"), ChangeInstructions(instructions="Use sk-proj-" + "Ab1" * 9)
    reflector = listed(ghost, ghost, useless(0), key)
    search, _ = evolve(tmp_path, imitator, reflector, steps=1, candidates=2)
    assert [briefing.refused and briefing.refused[1] for briefing in reflector.briefings] == [
        *[None] * 2,
        *["there is no skill named ghost"] * 2,
    ]
    repaired, refused = search.history
    assert repaired.repaired and repaired.evidence.screened
    assert (refused.evidence.verdict, refused.evidence.screened, refused.harness) == ("invalid", 0, None)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and "Ab1Ab1" in path.read_text()]


def unreachable(_):
    raise Fault("it is down")


@pytest.mark.parametrize(
    ("edit_for", "error"), [(unreachable, "it is down"), (lambda _: DeleteSkill(name="ghost"), "no skill named")]
)
def test_a_reflector_that_keeps_failing_stops_the_search_until_it_is_back(tmp_path, edit_for, error):
    with pytest.raises(RinrError, match=error):
        evolve(tmp_path, imitator, Recording(edit_for))
    assert evolve(tmp_path, imitator)[1].skills


def test_a_reflector_that_only_repeats_itself_has_reached_a_plateau(tmp_path):
    search = search_in(tmp_path, Recording(lambda _: useless(0)), steps=9, patience=3)
    assert search.evolve(Scripted(imitator), Harness(), 1).ended == "plateau"


def test_a_policy_that_seldom_fails_is_watched_until_it_does(tmp_path):
    search, _ = evolve(tmp_path, right_if(lambda _, __, number: number % 20), listed(useless(0)), candidates=1)
    assert sum(not seen.passed for seen in search.reflector.briefings[0].current) >= 2


def test_a_resume_does_not_try_ungraded_tasks_again(tmp_path):
    def flaky(messages, sampling):
        return unreachable(0) if int(messages[-1].text.split()[2]) % 13 == 0 else imitator(messages, sampling)

    first, _ = evolve(tmp_path, flaky)
    spent = first.runner.ledger.spent
    again, _ = evolve(tmp_path, imitator, runner=first.runner)
    assert spent.ungraded and (again.steps, first.runner.ledger.spent.rollouts) == (first.steps, spent.rollouts)


def test_a_family_that_is_the_answer_does_not_sort_what_the_reflector_sees():
    train = [(make_task(f"q{n}", label, family=label),) for n, label in enumerate(["yes", "no"] * 20)]
    survey = Survey(Rig(TrialRunner(Grounds()), Scripted(lambda *_: "Eh?"), 0, 0), train, 48)
    survey.watch(Harness(), [task.id for task in survey.tasks])
    assert len(survey.focus(survey.current(Harness()), ())) == 40


def test_evidence_from_one_task_is_not_enough(tmp_path):
    class Anecdotal:
        async def propose(self, briefing):
            cited = [Citation(task=briefing.current[0].task)] * 2 + [Citation(task=SPLITS.dev[0][0].id)]
            return Proposal(edit=useless(0), reason="", cited=cited, predicted_gain=0)

    with pytest.raises(RinrError, match="at least 2 different tasks"):
        evolve(tmp_path, imitator, Anecdotal())


def test_a_person_can_decline_an_edit_that_passed(tmp_path):
    search, harness = evolve(
        tmp_path, imitator, approver=lambda candidate, *_: "negate" not in str(candidate.proposal.edit)
    )
    assert [skill.name for skill in harness.skills] == ["double"] and "declined" in verdicts(search)


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_search_that_is_stopped_anywhere_resumes_to_the_same_end(tmp_path, temperature):
    whole, _ = evolve(tmp_path, imitator, temperature=temperature)
    rollouts = whole.runner.ledger.spent.rollouts
    for stop_at in range(5, rollouts, rollouts // 3):
        (folder := tmp_path / str(stop_at)).mkdir()
        runner, calls = TrialRunner(Grounds()), count()

        def dying(messages, sampling, stop_at=stop_at, calls=calls):
            return imitator(messages, sampling) if next(calls) < stop_at else 1 / 0

        with pytest.raises(ZeroDivisionError):
            evolve(folder, dying, runner=runner, temperature=temperature)
        resumed, _ = evolve(folder, imitator, runner=runner, temperature=temperature)
        assert (resumed.steps, runner.ledger.spent.rollouts) == (whole.steps, rollouts)


@pytest.mark.parametrize("cap", [10, 45, 70])
def test_the_budget_ends_the_search(tmp_path, cap):
    runner = TrialRunner(Grounds(), ledger=Ledger(Budget(rollouts=cap), 0, Spent()))
    evolved = search_in(tmp_path, runner=runner).evolve(Scripted(imitator), Harness(), 1)
    assert evolved.ended == "budget" and runner.ledger.spent.rollouts <= cap


@pytest.mark.parametrize("retire", [True, False])
def test_skills_are_valued_one_by_one_and_only_spare_ones_are_retired(tmp_path, retire):
    skills = [advice("Twin"), advice("Twins-again"), advice("Negate", "negate"), advice("Rare", "halve")]
    script = right_if(lambda system, operation, _: ("Twin" if operation == "double" else "Negate") in system)
    search = search_in(tmp_path)
    found = review(search, Scripted(script), Harness(skills=skills), 1, retire)
    worth = {entry.skill: entry for entry in found.skills}
    assert worth["negate"].gain == pytest.approx(1 / 1.1) and worth["negate"].low > 0.6
    assert (worth["rare"].groups, worth["rare"].high, worth["twins-again"].gain) == (0, 1, 0)
    assert (worth["twin"].low > 0) == retire  # it is needed once its twin has gone
    kept = {skill.name for skill in search.store.harness(found.harness).skills}
    assert kept == {"twin", "negate", "rare"} | (set() if retire else {"twins-again"})
