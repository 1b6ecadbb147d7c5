import tempfile
from pathlib import Path

import pytest
import skills_ref
from hypothesis import given
from hypothesis import strategies as st

from rinr_core.agent.context import opening
from rinr_core.errors import BadInput
from rinr_core.harness import Harness, Scope, Skill
from rinr_core.harness_files import diff, load_harness, save_harness
from rinr_core.records import Message
from rinr_core.store import RunStore

texts = st.lists(
    st.sampled_from(["\n", "\r\n", "> ", "---", "**user**", " ## Worked example ", "no", ": ", " #"])
    | st.text(max_size=4)
).map("".join)


def exchange(request, reply):
    return (Message(role="user", text=request), Message(role="assistant", text=reply))


SKILL = Skill(
    name="cuts",
    description="Counting cuts: worked examples.",
    scope=Scope(when=("cut", "How many", "no"), unless=("clone",)),
    guidance="Count first.",
    examples=(exchange("How many?", "Answer: 3"),),
)
HARNESS = Harness(skills=(SKILL,))


@given(texts, texts, texts, texts)
def test_any_harness_comes_back_from_its_files_with_the_same_id(instructions, description, request, reply):
    skill = Skill(
        name="a", description=f"x{description}"[:900], guidance=f"- {request!r}", examples=(exchange(request, reply),)
    )
    harness = Harness(instructions=f"x{instructions}", skills=(skill, SKILL))
    with tempfile.TemporaryDirectory() as folder:
        save_harness(harness, Path(folder) / "h")
        assert load_harness(Path(folder) / "h").id == harness.id


def test_skills_pass_the_reference_validator(tmp_path):
    save_harness(HARNESS, tmp_path / "h")
    shipped = list((Path(__file__).parents[2] / "configs/starter/skills").iterdir())
    assert shipped
    for folder in (tmp_path / "h/skills/cuts", *shipped):
        assert skills_ref.validate(folder) == []


def test_a_harness_saved_on_windows_with_trailing_spaces_is_the_same(tmp_path):
    save_harness(HARNESS, tmp_path / "h")
    for path in tmp_path.rglob("*.md"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n"))
    assert load_harness(tmp_path / "h") == HARNESS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name: cuts", "name: Cuts!", r"SKILL\.md: name"),
        ("> Answer: 3", "Answer: 3", r"SKILL\.md, line 17"),
        ("**assistant**", "**user**", "alternates"),
        ("---\nname", "name", "starts with its name"),
    ],
)
def test_a_broken_skill_is_refused_with_its_place(tmp_path, old, new, message):
    save_harness(HARNESS, tmp_path / "h")
    path = tmp_path / "h/skills/cuts/SKILL.md"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(BadInput, match=message):
        load_harness(tmp_path / "h")


@pytest.mark.parametrize(
    ("text", "applies"),
    [("Does it CUT?", True), ("how  many are there", True), ("a cutter", False), ("cut the clone", False)],
)
def test_the_request_alone_decides_what_the_policy_is_shown(text, applies):
    system, *examples, request = opening(HARNESS, {}, text)
    assert ("Count first." in system.text, tuple(examples)) == (applies, SKILL.examples[0] if applies else ())
    assert request.text == text


def test_the_diff_shows_only_what_changed():
    changed = Harness(skills=(SKILL.model_copy(update={"guidance": "Count twice."}),))
    assert [line for line in diff(HARNESS, changed).split("\n") if line[0] in "+-"] == [
        "--- a/skills/cuts/SKILL.md",
        "+++ b/skills/cuts/SKILL.md",
        "-Count first.",
        "+Count twice.",
    ]


def test_a_skill_with_no_scope_is_for_every_request_only_where_a_run_stored_it_so(tmp_path):
    store, stored_id = RunStore(tmp_path), "ed191f3c3bad38a4"
    for name, text in {
        "instructions.md": "You are a careful assistant.\n",
        "skills/all/SKILL.md": "---\nname: all\ndescription: General.\n---\n\nBe brief.\n",
        "skills/cuts/SKILL.md": "---\nname: cuts\ndescription: Cuts.\nmetadata:\n  when: cut\n---\n",
    }.items():
        (path := store.harness_folder(stored_id) / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert [skill.scope for skill in store.harness(stored_id).skills] == [Scope(), Scope(when=["cut"])]
    elsewhere = store.harness_folder(stored_id).rename(tmp_path / "mine")
    assert load_harness(elsewhere).skills[0].scope == Scope(similarity=0.3)
