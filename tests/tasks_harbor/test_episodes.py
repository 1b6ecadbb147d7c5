import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rinr_core.conversations import Attachment, Conversation, LoggedCall, LogMessage
from rinr_core.redaction import RedactionSettings, Redactor
from rubrics.from_episode import rubric_of
from rubrics.validation import rubric_problem
from tasks_harbor.episodes.extraction import Extractor
from tasks_harbor.from_logs import convert
from tasks_harbor.logs import Skipped, read_logs
from tests.marks import DATA, needs_data

KEY = "sk-" + "proj-" + "Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6kL9n"


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    spool = tmp_path_factory.mktemp("spool")

    def extracted(*turns, folder="/home/ann/study", **settings):
        messages = [
            t if isinstance(t, LogMessage) else LogMessage(("user", "assistant")[at % 2], t)
            for at, t in enumerate(turns)
        ]
        redactor = Redactor(RedactionSettings(patterns=[r"PT-\d+"]))
        return list(
            Extractor({}, spool, **settings).episodes(Conversation("log", "openai", messages, folder=folder), redactor)
        )

    return extracted


def did(*calls):
    return LogMessage("assistant", "", [LoggedCall(*call) for call in calls])


DONE = LogMessage("assistant", "Done.")


def user(text, *attachments):
    return LogMessage("user", text, attachments=attachments)


def files_of(episode):
    return {asset.name: asset.open().read().decode() for asset in episode.work.assets}


@pytest.mark.parametrize(
    ("turns", "instructions"),
    [
        (["Size of it?", "Of what?", "It is pA1.", "5"], ["Size of it? It is pA1."]),
        (["Plot it.", "Log or linear axes?", "log", "ok"], ['Plot it.\n\nAlso:\n- To "Log or linear axes?": log']),
        (["Size of pA1 or pA12?", "5", "Sorry, pB2, not pA1."], ["Size of pB2 or pA12?"]),
        (
            ["Size of pA1?", "5", "Sorry, pB2, not pA1, in kb."],
            ["Size of pA1?\n\nAlso:\n- Sorry, pB2, not pA1, in kb."],
        ),
        (
            ["Write a parser.", "```py\nx\n```", "Use regexes", "y", "Thanks!"],
            ["Write a parser.\n\nAlso:\n- Use regexes"],
        ),
        (["Size of pA1?", "5", "Thanks!", "Anything else?", "Who found DNA?"], ["Size of pA1?", "Who found DNA?"]),
        (["Size?", "5", "My PCR failed. Check pB2."], ["Size?", "My PCR failed. Check pB2."]),
        *(
            (["Size?", "5", later], ["Size?", later])
            for later in (
                "Plot the curve, and tell me if the result is significant.",
                "Write a download that will try again three times.",
                "Thanks for the help can you also explain PCR",
                "Great, thanks! I'll try the knockout. Design three guides.",
                "Actually, forget that. Write a bash script.",
                "go ahead " * 40 + "X",
            )
        ),
        (["A haiku?", "x", "That's wrong. Also mention Taq."], ["A haiku?\n\nAlso:\n- Also mention Taq."]),
        (["Size?", "5", "Actually, in kb."], ["Size?\n\nAlso:\n- Actually, in kb."]),
        (["Hi!", "How can I help you?", "Great Britain's area?"], ["Great Britain's area?"]),
        (["Write a quiz.", "A long quiz. " * 20 + "What is DNA?", "Explain RNA."], ["Write a quiz.", "Explain RNA."]),
    ],
)
def test_turns_are_folded_into_one_instruction_for_each_goal(episodes, turns, instructions):
    assert [episode.instruction for episode in episodes(*turns)] == instructions


@pytest.mark.parametrize(
    "reaction",
    [
        "That doesn't look right.",
        "No, it's 42.",
        "Actually it is 42, not 17.",
        "Wrong, I get 42.",
        "No, plasmids have 42.",
        "It should be 42 kb.",
        "No, 42, not 17.",
        "Actually it's 42, isn't it?",
        "That's wrong, it has 42. Also mention the marker.",
        "Sorry, but the answer is 42",
        "Use metres.\n> The size, after adding up all of the fragments, is 17.",
    ],
)
def test_neither_the_past_answer_nor_the_persons_own_reaches_the_task(episodes, reaction):
    (episode,) = episodes(
        "Size of pA1?", "The size, after adding up all of the fragments, is 17.", reaction, "It is 42."
    )
    shown = episode.instruction + json.dumps([criterion.settings for criterion in rubric_of(episode)])
    assert "17" not in shown and "42" not in shown


def test_a_follow_up_carries_the_request_that_it_leans_on_and_not_its_answer(episodes):
    first, second, third = episodes("Who wrote Emma?", "Austen.", "When was it printed?", "1815.", "What is an ion?")
    assert "> Who wrote Emma?" in second.context and "Austen" not in second.context
    assert not first.context and not third.context


def test_each_criterion_cites_the_turn_that_it_came_from(episodes):
    turns = [
        "Write a parser.",
        "x",
        "Use regexes",
        "y",
        "It doesn't work on tabs",
        "z",
        "Are you sure?",
        "```py\nw\n```",
    ]
    rubric = rubric_of(*episodes(*turns))
    cited = [(criterion.aspect, criterion.turns, criterion.settings.get("avoid")) for criterion in rubric]
    assert cited == [
        ("scope", (1,), None),
        ("method", (3,), None),
        ("artifacts", (5,), True),
        ("evidence", (7,), None),
        ("artifacts", (8,), None),
    ]


def test_assets_are_the_files_as_they_were_before_each_episode(episodes):
    path = "/home/ann/study/fit.py"
    first, second = episodes(
        f"Mend @{path} and save out.csv",
        did(
            ("Read", {"file_path": path}, "k = 1\n"),
            ("Read", {"file_path": "/home/ann/.bashrc"}, "private"),
            ("Read", {"file_path": "/home/ann/study/.env"}, "private"),
            *(("Read", {"file_path": name}, "private") for name in (".git-credentials", ".Renviron", "secrets.json")),
            ("Edit", {"file_path": path, "old_string": "1", "new_string": "2"}),
            ("Bash", {"command": "python fit.py > out.csv"}),
            ("Read", {"file_path": "/home/ann/study/result.txt"}, "the answer"),
            ("Read", {"file_path": path}, "k = 2\n"),
        ),
        DONE,
        user("Now add a docstring"),
        did(("Edit", {"file_path": path, "old_string": "k", "new_string": "'doc'\nk"})),
        DONE,
    )
    assert (first.instruction, files_of(first), first.work.missing) == (
        "Mend fit.py and save out.csv",
        {"fit.py": "k = 1\n"},
        (),
    )
    assert files_of(second) == {"fit.py": "k = 2\n", "result.txt": "the answer"}
    assert [c.settings for c in rubric_of(first) if c.check == "file"] == [{"path": "out.csv"}]


@pytest.mark.parametrize(
    ("turns", "missing"),
    [
        ([user("Describe this", Attachment("gel.png", None))], ("gel.png",)),
        ([user("Describe this", Attachment("gel.png", b"\x89PNG\0"))], ("gel.png",)),
        (["Summarise the attached counts.csv"], ("counts.csv",)),
        (["Plot the data in counts.csv.", "I cannot."], ("counts.csv",)),
        (["How do I load counts.csv in pandas?", "Use read_csv."], ()),
        (
            [
                "Fix a.py",
                did(("Read", {"file_path": "a.py", "partial": True}, "x"), ("Edit", {"file_path": "a.py"})),
                DONE,
            ],
            ("a.py",),
        ),
        (["Find the bug", did(("Grep", {"pattern": "x"}, "a.py")), DONE], ("*",)),
    ],
)
def test_a_file_that_the_log_does_not_hold_is_reported_and_never_invented(episodes, turns, missing):
    (episode,) = episodes(*turns)
    assert (episode.work.assets, episode.work.missing) == ((), missing)


@pytest.mark.parametrize("name", ["../../x", "/etc/x", "C:\\Users\\ann\\x", "a/../../x", "..", "~/x"])
def test_no_logged_path_leaves_the_working_folder(episodes, name):
    (episode,) = episodes(user("Read it", Attachment(name, b"text")))
    assert list(files_of(episode)) in (["x"], ["file"])


def test_nothing_private_is_left_in_any_part_of_an_episode(episodes):
    private = f"{KEY} ann@lab.org /home/ann/x PT-0042"
    found = episodes(
        user(f"Use {private}", Attachment("PT-0042.csv", f"{private} caf\xe9".encode("latin-1"))),
        did(("look", {"at": private}, private)),
        LogMessage("assistant", f"Which one, {private}?"),
        user("both"),
        LogMessage("assistant", private),
        with_transcripts=True,
    )
    text = str(found) + "".join(str(asset.open().read()) for episode in found for asset in episode.work.assets)
    assert "[email-1]" in text and "caf" in text and not any(part in text for part in (KEY, "ann", "PT-"))


PHRASES = ["yes", "Thanks!", "No, it's 3", "Sorry, a, not b.", "Add x", "Why?", "", " ", "Which do you mean?", "a b"]


@given(
    st.lists(st.tuples(st.sampled_from(["user", "assistant", "tool"]), st.sampled_from(PHRASES) | st.text(max_size=30)))
)
def test_any_conversation_gives_valid_rubrics_that_cite_its_own_turns(episodes, turns):
    for episode in episodes(*(LogMessage(role, text) for role, text in turns)):
        assert all(turns[said.turn - 1][0] == "user" for said in episode.said)
        assert not rubric_problem(rubric := rubric_of(episode))
        assert all(c.turns and min(c.turns) >= 1 and max(c.turns) <= len(turns) for c in rubric)


@needs_data
def test_the_real_logs_give_tasks_without_their_answers(tmp_path):
    done = convert([DATA / "logs"], {}, RedactionSettings(), tmp_path)
    tasks = [outcome for outcome in done.outcomes if outcome.task]
    assert len(tasks) > 400 and done.formats.total() == len(list(read_logs([DATA / "logs"], Skipped())))
    for episode, task, *_ in tasks:
        assert task.reference is None and not rubric_problem(task.rubric) and all(c.turns for c in task.rubric)
        assert len(episode.past_answer) < 200 or episode.past_answer not in task.instruction
        assert "/Users/" not in task.instruction and "/home/user" not in task.instruction
