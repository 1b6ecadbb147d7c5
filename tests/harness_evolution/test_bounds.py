import pytest

from harness_evolution.bounds import Bounds
from harness_evolution.edits import AddSkill, ChangeInstructions, ChangeSkill, DeleteSkill, InvalidEdit
from harness_evolution.reflector import Demonstration, Observation
from rinr_core.harness import Harness, Scope, Skill
from rinr_core.records import Message
from rinr_core.redaction import RedactionSettings
from tests.support import make_task

SKILL = Skill(name="a", description="x")
STORY = "the culture was left on the bench over the long weekend"
TRAIN = [
    *(make_task(f"How long is pRL{n} under ISO9001?", str(4000 + n)) for n in range(100)),
    make_task(f"Which enzyme cuts first, if {STORY}?", "EcoRI"),
    make_task("Which organelle makes energy?", "mitochondria"),
]


def exchange(task):
    return (Message(role="user", text=task.request), *task.solution)


SEEN = [
    Observation(
        task=task.id,
        request=task.request,
        turns=(Message(role="tool", text="ValueError" + " in lot XK-77B, by BamHI" * (task is TRAIN[-1])),),
        scores={},
        reward=0,
        passed=False,
        stop="turns",
        skills=(),
    )
    for task in TRAIN[-5:]
]
BOUNDS = Bounds(
    TRAIN,
    [Demonstration(example=exchange(TRAIN[0]), criteria=())],
    ["size(name)"],
    most_tokens=700,
    redaction=RedactionSettings(patterns=(r"patient-[a-z]+",)),
)


def skill(guidance="", **fields):
    return AddSkill(skill=Skill(name="new", description="x", guidance=guidance, **fields))


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (AddSkill(skill=SKILL), "already a skill"),
        (ChangeSkill(skill=SKILL), "changes nothing"),
        (DeleteSkill(name="b"), "no skill"),
        (skill("x" * 7000), "at most"),
        (skill("word " * 500), "its budget is 700"),
        (ChangeInstructions(instructions="x" * 3000), "longer than"),
        (skill("Sign in with sk-proj-" + "Ab1" * 9), "private text"),
        (ChangeInstructions(instructions="Ask about patient-smith."), "private text"),
        (skill("Write to [email-1]."), "placeholder"),
        (skill("pRL42 is long."), "pRL42"),
        (skill("When unsure, say 4,042."), "4042"),
        (ChangeInstructions(instructions="Prefer EcoRI."), "EcoRI"),
        (skill("It is often the Mitochondria."), "mitochondria"),
        (skill("Use lot XK-77B."), "77B"),
        (skill(f"Take care if {STORY}."), "single task"),
        (skill("Go on.", scope=Scope(when=("bamhi",))), "BamHI"),
        (skill(examples=[exchange(make_task("And pRL7?", "4007"))]), "4007"),
    ],
)
def test_an_edit_outside_the_bounds_is_refused(edit, problem):
    with pytest.raises(InvalidEdit, match=problem):
        BOUNDS.candidate(edit, Harness(skills=[SKILL]), SEEN)


@pytest.mark.parametrize(
    "edit",
    [
        skill("ALWAYS call size first, and give JSON with at most 250 words."),
        skill("Lengths follow ISO9001."),  # every task has it
        skill("After a ValueError, try again."),  # tools say it to many
        skill("pRL0 has 4000 bases."),  # a demonstration
        skill("As for pRL5.", examples=[exchange(TRAIN[5])]),  # which this makes a demonstration
    ],
)
def test_general_advice_and_released_tasks_are_allowed(edit):
    assert BOUNDS.candidate(edit, Harness(), SEEN).skills == (edit.skill,)


def test_the_token_budget_is_for_one_prompt_and_spares_what_the_user_brought():
    scoped = [Skill(name=word, description="x", scope=Scope(when=(word,)), guidance="x " * 800) for word in "bcd"]
    assert BOUNDS.candidate(skill("x " * 800, scope=Scope(when=("organelle",))), Harness(skills=scoped))
    large = Harness(instructions="Write to ann@example.org on pRL42.\n" + "x " * 2000)
    assert BOUNDS.candidate(ChangeInstructions(instructions=large.instructions[:-10]), large)
