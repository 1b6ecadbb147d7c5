import csv
import json
import shutil

import pytest

from rinr_core.errors import BadInput
from tasks_harbor.collection import read_collection, stored_splits
from tasks_harbor.vetting import unusable
from tests.samples import chat, rinr, write_chats
from tests.server import refusal, serving, shown, unreliable

CHATS = [
    chat("Why is the sky blue? I am ann@lab.org, about PT-77.", "Rayleigh scattering, by a factor of 5.5."),
    chat("=How many bases are in a codon?", "Answer: 3"),
    chat("Write a haiku on yeast.", "Bubbles rise", "Use no rhyme", "Dough sleeps", "Name a purine.", "Adenine"),
    chat("Summarise the attached counts.csv", "It has counts."),
    chat("Who are you?", "A model."),
]


@pytest.fixture
def convert(tmp_path):
    write_chats(tmp_path / "logs.jsonl", *CHATS)

    def run(*options, code=0):
        private = ("--set", r"redact.patterns=['PT-\d+']")
        assert (
            rinr("tasks", "from-logs", tmp_path / "logs.jsonl", "--out", tmp_path / "out", *private, *options) == code
        )

    return run


def tasks_in(tmp_path):
    return {task.instruction.split()[0]: task for task in read_collection(tmp_path / "out")}


def edit_review(tmp_path, start, separator=",", **cells):
    path = tmp_path / "out/review.csv"
    rows = list(csv.DictReader(path.open(encoding="utf-8-sig", newline="")))
    next(row for row in rows if start in row["instruction"]).update(cells)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=separator)
        writer.writeheader()
        writer.writerows(reversed(rows))


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_logs_become_redacted_packages_with_a_reason_for_each_episode(convert, tmp_path, capsys):
    with (tmp_path / "logs.jsonl").open("a") as file:
        file.write('{"messages": [{"role": "us')
    convert()
    printed = capsys.readouterr()
    assert "logs.jsonl, line 6" in printed.err and "5  need a judge" in printed.out
    rows = list(csv.DictReader((tmp_path / "out/episodes.csv").open(encoding="utf-8-sig")))
    assert [row["verdict"] for row in rows] == ["kept"] * 5 + ["dropped"] and "small talk" in rows[-1]["why"]
    assert rows[1]["start"].startswith("'=") and "the file counts.csv" in rows[4]["needs"]
    assert not any(b"ann@" in content or b"PT-77" in content for content in everything_in(tmp_path / "out").values())
    assert not any(
        b"Rayleigh" in text for path, text in everything_in(tmp_path / "out").items() if path.name != "review.csv"
    )


def test_a_missing_file_can_be_supplied(convert, tmp_path):
    convert()
    task = tasks_in(tmp_path)["Summarise"]
    assert "missing" in unusable(task)
    (folder := tmp_path / "out" / task.id / "environment").mkdir(exist_ok=True)
    (folder / "counts.csv").write_text("n\n1\n")
    assert not unusable(tasks_in(tmp_path)["Summarise"])


def test_a_second_run_keeps_what_people_changed_and_deleted(convert, tmp_path):
    convert()
    first, before = tasks_in(tmp_path), everything_in(tmp_path / "out")
    convert()
    assert everything_in(tmp_path / "out") == before
    with (tmp_path / "out" / first["Why"].id / "instruction.md").open("a") as file:
        file.write("Answer in French.\n")
    shutil.rmtree(tmp_path / "out" / first["Name"].id)
    write_chats(tmp_path / "logs.jsonl", chat("Define entropy."), *CHATS)
    convert("--set", "redact.patterns=['sky', 'purine', 'yeast']")
    second = tasks_in(tmp_path)
    assert sorted(second) == ["=How", "Define", "Summarise", "Why", "Write"]
    assert second["Why"].instruction.endswith("Answer in French.") and "yeast" not in second["Write"].instruction
    assert not (tmp_path / "out" / first["Write"].id).exists()


@pytest.mark.parametrize("separator", [",", ";"])
def test_edits_in_the_review_sheet_count_at_once_and_last(convert, tmp_path, separator):
    convert()
    edit_review(tmp_path, "codon", reviewed="Yes")
    edit_review(tmp_path, "purine", keep="no")
    edit_review(tmp_path, "sky", answer="007", reviewed="x", instruction="Why, in one number?")
    edit_review(tmp_path, "haiku", separator, criteria="request: It is a haiku.\nIt names yeast.")
    for _ in range(3):
        tasks = tasks_in(tmp_path)
        assert (tasks["=How"].reference, tasks["=How"].basis, tasks["Why,"].reference) == ("3", "reviewed", "007")
        assert [(c.settings["question"], c.turns) for c in tasks["Write"].rubric] == [
            ("It is a haiku.", (1,)),
            ("It names yeast.", ()),
        ]
        assert "review" in unusable(tasks["Name"]) and len(tasks) == 5
        convert()
    assert rinr("tasks", "check", tmp_path / "out") == 0


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"answer": "4"}, "only with yes under reviewed"),
        ({"keep": "maybe"}, "yes or no"),
        ({"criteria": ""}, "outcome"),
        ({"instruction": "New"}, "both here and in the package"),
    ],
)
def test_an_unclear_edit_is_refused_with_its_row_and_nothing_is_lost(convert, tmp_path, cells, message):
    convert()
    (tmp_path / "out" / tasks_in(tmp_path)["=How"].id / "instruction.md").write_text("Changed in the package")
    edit_review(tmp_path, "codon", **cells)
    with pytest.raises(BadInput, match=rf"review.csv, line \d+: .*{message}"):
        read_collection(tmp_path / "out")
    before = everything_in(tmp_path / "out")
    convert(code=2)
    assert everything_in(tmp_path / "out") == before


def test_a_folder_of_other_files_is_not_written_to(convert, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/review.csv").write_text("mine")
    convert(code=2)


def rewriting(request):
    typed = [turn for turn in shown(request) if turn["from"] == "person"]
    criteria = [{"aspect": "evidence", "statement": "It gives its grounds.", "turns": [typed[-1]["turn"]]}]
    criteria.append({"aspect": "scope", "statement": "It gives the factor of 5.5.", "turns": [1]})
    instruction = "Reworded: " + " ".join(turn["text"] for turn in typed)
    return {"episodes": [{"turns": [turn["turn"] for turn in typed], "instruction": instruction, "criteria": criteria}]}


def at(server):
    settings = {"url": server.url, "model": "m", "seconds": 0.3, "input_price": 1e4, "output_price": 1e4}
    return [word for name, value in settings.items() for word in ("--set", f"endpoint.{name}={value}")]


def test_the_preview_is_what_is_sent_and_a_second_run_sends_nothing(convert, tmp_path, capsys):
    with serving(unreliable(rewriting)) as server:
        convert(*at(server), "--preview")
        preview = capsys.readouterr().out
        assert "Estimate  4 requests" in preview and "at your prices" in preview
        assert not server.requests and not (tmp_path / "out").exists()
        convert(*at(server))
        sent = len(server.requests)
        convert(*at(server))
    assert len(server.requests) == sent == 4 * 5 and "and 4 cached" in capsys.readouterr().out
    assert all(request["messages"][1]["content"] in preview for request in server.requests)
    assert "[email-1]" in preview and "ann@" not in preview and "PT-77" not in preview
    tasks = {task.instruction.split()[1]: task for task in read_collection(tmp_path / "out")}
    assert tasks["Write"].instruction.endswith("Use no rhyme Name a purine.") and len(tasks) == 4
    assert tasks["Summarise"].missing == ("counts.csv",)
    assert [(c.aspect, c.turns) for c in tasks["Why"].rubric] == [("scope", (1,)), ("evidence", (1,))]


@pytest.mark.parametrize(
    "change",
    [
        {"instruction": "Why is the sky blue by a factor of 5.5?"},
        {"instruction": "Why is the sky in sky.csv blue?"},
        {"instruction": "Bake a cake."},
        {"instruction": "Why is the sky blue? Think of Rayleigh."},
        {"turns": [2]},
        {"criteria": []},
    ],
)
def test_a_reply_that_leaks_or_invents_leaves_the_rules_task(convert, tmp_path, capsys, change):
    write_chats(tmp_path / "logs.jsonl", CHATS[0])
    with serving(lambda request: {"episodes": [rewriting(request)["episodes"][0] | change]}) as server:
        convert(*at(server))
        convert(*at(server))
    assert len(server.requests) == 3
    assert "rules, as the writer gave no valid reply" in capsys.readouterr().out and list(tasks_in(tmp_path)) == ["Why"]


@pytest.mark.parametrize("turns", [[1], [1, 3]])
def test_the_model_cannot_lose_a_requirement(convert, tmp_path, turns):
    write_chats(tmp_path / "logs.jsonl", CHATS[2])
    draft = {"instruction": "Write a haiku on yeast.", "turns": turns}
    with serving(lambda request: {"episodes": [rewriting(request)["episodes"][0] | draft]}) as server:
        convert(*at(server))
    assert "no rhyme" in tasks_in(tmp_path)["Write"].instruction


def test_the_model_cannot_lose_a_number(convert, tmp_path):
    write_chats(tmp_path / "logs.jsonl", chat("Give the area of a rectangle of 5 by 3.", "15"))
    draft = {"instruction": "Give the area of a rectangle."}
    with serving(lambda request: {"episodes": [rewriting(request)["episodes"][0] | draft]}) as server:
        convert(*at(server))
    assert "5 by 3" in tasks_in(tmp_path)["Give"].instruction


def test_pasted_text_reaches_the_task_whole_without_being_sent(convert, tmp_path):
    write_chats(tmp_path / "logs.jsonl", chat(text := "Summarise: " + "Cells divide. " * 300 + "End.", "They divide."))
    draft = {"instruction": "Be brief. [[text 1]]"}
    with serving(lambda request: {"episodes": [rewriting(request)["episodes"][0] | draft]}) as server:
        convert(*at(server))
    assert tasks_in(tmp_path)["Be"].instruction == f"Be brief. {text}" and "End." not in json.dumps(server.requests)


def test_an_endpoint_that_is_down_stops_the_command(convert, tmp_path, capsys):
    with serving(lambda _: refusal(503, "down")) as server:
        convert(*at(server), code=1)
    assert "the writer at" in capsys.readouterr().err and not list((tmp_path / "out").glob("*/task.toml"))


def test_the_logs_command_gives_a_line_for_each_conversation(convert, tmp_path, capsys):
    assert rinr("logs", tmp_path / "logs.jsonl", "--json") == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    messages = [{"role": "user", "text": "Who are you?"}, {"role": "assistant", "text": "A model."}]
    assert lines[4:] == [{"source": "logs.jsonl:5", "format": "openai", "messages": messages}]


def test_near_duplicates_from_later_logs_join_the_split_of_their_like(tmp_path):
    for start in ("Describe", "Please describe"):
        logs = write_chats(
            tmp_path / f"{start}.jsonl", *(chat(f"{start} the role of gene G{n} in yeast.") for n in range(30))
        )
        assert rinr("tasks", "from-logs", logs, "--out", tmp_path / "out") == 0
    stored, tasks = stored_splits(tmp_path / "out"), read_collection(tmp_path / "out")
    assert len(tasks) == 60 and len({(t.instruction.split("gene")[1], stored[t.links[0]]) for t in tasks}) == 30


def test_a_rejected_task_stays_rejected_when_its_conversation_goes_on(convert, tmp_path):
    convert()
    edit_review(tmp_path, "haiku", keep="no")
    longer = [*CHATS[2]["messages"][:4], {"role": "user", "content": "Add a title"}]
    write_chats(tmp_path / "logs.jsonl", {"messages": longer}, chat("Define entropy.") | {"canary": "x"})
    convert()
    tasks = read_collection(tmp_path / "out")
    assert [task.keep for task in tasks if "haiku" in task.instruction] == [False]
    assert [task.instruction for task in tasks if task.evaluation_only] == ["Define entropy."]
