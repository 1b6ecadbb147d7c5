import tempfile
from pathlib import Path

import pytest
import skills_ref
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from rinr.cli.skills import app
from rinr_core.agent.context import opening
from rinr_core.agent.history import ContextSettings
from rinr_core.errors import BadInput
from rinr_core.harness import Harness, Scope, Skill
from rinr_core.harness_files import import_skills, load_harness, save_harness
from rinr_core.skill_files import Notes
from rinr_core.store import RunStore, write_versioned
from tests.encoders import stem_encoder  # noqa: F401

STARTER = Path(__file__).parents[2] / "configs/starter"
PDF = """---
name: PDF Tools
description: Fill forms. Use when: a form is attached, as in
  issue #12 --- or later.
license: MIT
allowed-tools: [Read, "Bash(git add:*)"]
argument-hint: [file] [page]
metadata:
  version: 1.10
  when: the user asks about any form
  tags: [a, b]
---
Run scripts/fill.py.

## Worked example

Open the form.
"""


def rinr_skills(*arguments):
    app(list(map(str, arguments)), standalone_mode=False)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def imported(*paths):
    return import_skills(paths, None, notes := Notes()).skills, "\n".join(notes.lines)


@pytest.fixture
def theirs(tmp_path):
    files = {
        "docs/pdf/skill.md": "\ufeff" + PDF.replace("\n", "\r\n"),
        "docs/pdf/scripts/fill.py": "print(1)\r\n",
        "docs/pdf/assets/logo.png": b"\x89PNG\xff\0",
        "docs/pdf/.env.local": "KEY=1",
        "skills/SKILL.md": "---\nName: skills\ndescription: >\n  Bake\n  bread.\n---\nKnead.",
    }
    folder = write(tmp_path / ".claude/skills", files)
    (folder / "docs/pdf/scripts/fill.py").chmod(0o755)
    return folder


def test_all_that_a_skill_came_with_survives_import_a_run_and_export(theirs, tmp_path, capsys):
    rinr_skills("import", theirs, "--harness", STARTER, "--out", tmp_path / "h")
    said = capsys.readouterr()
    assert "cannot open the files kept with pdf-tools" in said.out
    assert all(
        words in said.err for words in (".env.local is no part", "It is now pdf-tools", "metadata.argument-hint")
    )
    harness = load_harness(tmp_path / "h")
    general, pdf, bread = harness.skills
    assert (general.scope, bread.scope, bread.description) == (Scope(), Scope(similarity=0.3), "Bake bread.")
    assert pdf.description == "Fill forms. Use when: a form is attached, as in issue #12 --- or later."
    assert pdf.guidance == PDF.split("---\n")[-1].strip()
    assert Harness.model_validate(harness.model_dump(mode="json")).id == harness.id  # as in a run's events

    store = RunStore(write(tmp_path / "run", {"run.json": "{}"}))
    write_versioned(store.summary, {"final": {"harness": store.save_harness(harness)}})
    rinr_skills("export", store.folder, "--out", out := tmp_path / "out")
    assert [skills_ref.validate(out / skill.name) for skill in harness.skills] == [[], [], []]
    read = skills_ref.read_properties(out / "pdf-tools")
    assert (read.description, read.license, read.allowed_tools) == (pdf.description, "MIT", "Read, Bash(git add:*)")
    assert read.metadata == {
        "similarity": "0.3",
        "argument-hint": "[file] [page]",
        "original-name": "PDF Tools",
        "original-when": "the user asks about any form",
        "tags": '["a", "b"]',
        "version": "1.10",
    }
    for name in ("scripts/fill.py", "assets/logo.png"):
        ours, original = out / "pdf-tools" / name, theirs / "docs/pdf" / name
        assert (ours.read_bytes(), ours.stat().st_mode) == (original.read_bytes(), original.stat().st_mode)
    rinr_skills("import", out, "--out", tmp_path / "again")
    assert load_harness(tmp_path / "again") == load_harness(out) == harness
    write(out, {"pdf-tools/scripts/fill.py": "print(2)"})
    assert load_harness(out).id != harness.id


awkward = st.lists(
    st.sampled_from(["\n", "---", "-", ": ", " #", "'", '"', "\\", "[", "*a", "é", "\x85", "\u2028", "b"])
)


@settings(max_examples=60)
@given(awkward.map("".join), st.sampled_from([Scope(), Scope(unless=["no"]), Scope(when=["a b"], similarity=0.45)]))
def test_any_export_is_valid_and_imports_as_the_same_harness(text, scope):
    others = (("license", text), (f"metadata.k{text}", text))
    skill = Skill(name="a", description=f"{text}x{text}", scope=scope, guidance=text, front_matter=others)
    harness = Harness(instructions=f"x{text}", skills=[skill], context=ContextSettings(result_chars=99))
    with tempfile.TemporaryDirectory() as folder:
        save_harness(harness, out := Path(folder, "out"), ".")
        assert skills_ref.validate(out / "a") == []
        assert import_skills([out], None, Notes(strict=True)) == harness


@pytest.mark.parametrize(
    ("text", "name", "description", "note"),
    [
        ("# Café menus\n\nWrite them.", "my-skill", "Café menus Write them.", "stands in"),
        ("---\nname: Café_Menus\ndescription: 'It''s: so'\n---", "cafe-menus", "It's: so", "original-name"),
        ("---\n# mine\nname: 翻译\ndescription: [beta] x\n---", "my-skill", "[beta] x", "comments"),
        (f"---\nname: a\ndescription: {'x' * 1100}\n---", "a", "x" * 1024, "original-description"),
        ('---\nname: a\ndescription: "Hi" there\n---\n## Worked example\n**User**\nHi', "a", '"Hi" there', "line 7"),
    ],
)
def test_what_breaks_the_specification_is_mended_and_said(tmp_path, text, name, description, note):
    (skill,), notes = imported(write(tmp_path / "My Skill", {"SKILL.md": text}))
    assert (skill.name, skill.description) == (name, description) and note in notes
    save_harness(harness := Harness(skills=[skill]), tmp_path / "h")
    assert skills_ref.validate(tmp_path / "h/skills" / name) == [] and load_harness(tmp_path / "h") == harness


def test_links_out_of_the_folder_are_not_followed(theirs, tmp_path):
    private = write(tmp_path / "private", {"SKILL.md": "---\nname: private\ndescription: x\n---", "key": "secret"})
    (theirs / "other").mkdir()
    links = {"skills/key": private / "key", "skills/all": private, "more": private, "skills/same": "SKILL.md"}
    for name, target in (links | {"other/SKILL.md": private / "SKILL.md"}).items():
        (theirs / name).symlink_to(target)
    (_, bread), notes = imported(theirs)
    assert [file.name for file in bread.files] == ["same"] and notes.count("is not followed") == 4
    save_harness(Harness(skills=[bread]), tmp_path / "h")
    (tmp_path / "h/skills/skills/key").symlink_to(private / "key")
    with pytest.raises(BadInput, match="not followed"):
        load_harness(tmp_path / "h")


def test_a_lone_file_takes_along_only_a_folder_of_its_own_name(tmp_path):
    for folder, text, expected in (("Downloads", PDF, []), ("home", "No name.", []), ("pdf-tools", PDF, ["tax.txt"])):
        (skill,), notes = imported(write(tmp_path / folder, {"SKILL.md": text, "tax.txt": ""}) / "SKILL.md")
        assert [file.name for file in skill.files] == expected and ("beside" in notes) != bool(expected)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/SKILL.md": PDF, "b/SKILL.md": PDF + "More."}, "different skills named pdf-tools"),
        ({"README.md": ""}, r"holds no SKILL\.md"),
        ({"SKILL.md": "---\nname: a\n"}, "between two lines"),
        ({"SKILL.md": "---\nname: a\nname: b\n---"}, "twice"),
        ({"SKILL.md": "---\nmetadata:\n  a: &x [b]\n  c: *x\n---"}, "aliases"),
        ({"SKILL.md": PDF, "big": bytes(20_000_001)}, "20 MB"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(tmp_path, files, message):
    with pytest.raises(BadInput, match=message):
        rinr_skills("import", write(tmp_path / "in", files), "--out", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize("taken", ["out", "out.partial"])
def test_no_folder_is_overwritten(tmp_path, taken):
    write(tmp_path / taken, {"mine.txt": "keep"})
    with pytest.raises(BadInput, match="exists"):
        rinr_skills("export", STARTER, "--out", tmp_path / "out")
    assert (tmp_path / taken / "mine.txt").read_text() == "keep"


def test_a_plain_folder_of_skills_is_pointed_to_the_import_command(theirs):
    with pytest.raises(BadInput, match="rinr skills import"):
        load_harness(theirs)


@pytest.mark.usefixtures("stem_encoder")
def test_the_list_and_the_prompt_hold_the_skills_that_a_request_gets(theirs, tmp_path, capsys):
    rinr_skills("import", theirs, "--harness", STARTER, "--out", tmp_path / "h")
    capsys.readouterr()
    rinr_skills("list", tmp_path / "h", "--request", "bake a bread")
    assert capsys.readouterr().out.splitlines() == [
        "lab-tools  every request",
        "skills     requests of similarity 0.3 or more  (this one: 0.82)",
    ]
    bread, form = (opening(load_harness(tmp_path / "h"), {}, text)[0].text for text in ("bake", "fill a form"))
    assert bread.endswith("\n\nKnead.") and form.endswith("are not available here.)") and "Knead" not in form


def test_a_published_skill_is_imported_unchanged():
    if not (published := Path(typer.__file__).with_name(".agents")).is_dir():
        pytest.skip("this release of typer ships no skill")
    (skill,), notes = imported(published)
    original = published / "skills/typer"
    assert skill.description == skills_ref.read_properties(original).description and not notes
    assert (original / "SKILL.md").read_text().strip().endswith(skill.guidance) and len(skill.guidance) > 500
