import pytest

from tasks_harbor.logs import Skipped, read_logs
from tests.tasks_harbor.logs.samples import calls, lines, read, read_one, said

REFUSED = "The user doesn't want to proceed with this tool use. "


def session(*records, session_id="s1"):
    """Each record follows the one before, unless it names its parent. Its uuid is its place."""
    return lines(
        *(
            {"uuid": str(n), "parentUuid": str(n - 1) if n else None, "sessionId": session_id, "cwd": "/lab"} | record
            for n, record in enumerate(records)
        )
    )


def user(content, **fields):
    return {"type": "user", "message": {"role": "user", "content": content}} | fields


def reply(reply_id, block, **fields):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    return {"type": "assistant", "message": {"id": reply_id, "content": [block]}} | fields


def use(call_id, tool="Bash", **arguments):
    return {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}


def result(call_id, text, error=False, **fields):
    return user([{"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": error}], **fields)


def queue(operation, content=None):
    return {"type": "queue-operation", "operation": operation, "content": content, "uuid": None}


def attachment(kind, **fields):
    return {"type": "attachment", "attachment": {"type": kind} | fields}


def test_a_reply_over_several_lines_is_one_message_without_its_reasoning(tmp_path):
    log = session(
        user("Count the reads."),
        reply("a", {"type": "thinking", "thinking": "Hmm."}),
        reply("a", "Counting."),
        reply("a", use("1", command="wc a")),
        reply("a", use("2", command="wc b")),
        result("2", "<tool_use_error>no b</tool_use_error>", error=True),
        result("1", "4 a\n\n<system-reminder>Be brief.</system-reminder>", parentUuid="3"),
        reply("a", use("3", command="ls"), parentUuid="5"),
        user("Thanks."),
    )
    conversation = read_one(tmp_path, log)
    assert (conversation.format, conversation.session, conversation.folder) == ("claude_code", "s1", "/lab")
    assert said(conversation, "assistant") == ["Counting."]
    assert [call[2:] for call in calls(conversation)] == [("4 a", False), ("no b", True), (None, False)]
    assert not any(message.abandoned for message in conversation.messages)


@pytest.mark.parametrize(
    "record",
    [
        user("Look through the project.", isMeta=True),
        user("What happened so far.", isCompactSummary=True),
        user("A peer says hello.", origin={"kind": "peer"}),
        user("[Request interrupted by user for tool use]"),
        user("<command-name>/clear</command-name>\n <command-args></command-args>"),
        user("<command-name>/model</command-name><command-args>small</command-args>"),
        user("<local-command-stdout>Done</local-command-stdout>"),
        user("<bash-stdout>a.txt</bash-stdout><bash-stderr></bash-stderr>"),
        user('<teammate-message teammate_id="b">Ready.</teammate-message>'),
        user("<task-notification><status>done</status></task-notification>"),
        attachment("queued_command", prompt="A job ended.", commandMode="task-notification"),
        queue("enqueue", "<task-notification>ended</task-notification>"),
        queue("enqueue", "/init"),
        result("1", REFUSED + "STOP and wait.", error=True),
        result("1", "The notes go on: the user said: hello"),
    ],
)
def test_injected_text_is_no_turn(tmp_path, record):
    assert said(read_one(tmp_path, session(user("Go."), reply("a", use("1")), record))) == ["Go."]


@pytest.mark.parametrize(
    "records",
    [
        [user("<ide_selection>x = 1</ide_selection>Use R.\n<system-reminder>Hush.</system-reminder>")],
        [user([{"type": "text", "text": "<ide_opened_file>a</ide_opened_file>"}, {"type": "text", "text": "Use R."}])],
        [user("<command-name>/plan</command-name><command-args>Use R.</command-args>")],
        [user('<pasted_content id="1">Use R.</pasted_content id="1">')],
        [result(n, REFUSED + "To tell you how to proceed, the user said:\nUse R.", error=True) for n in "12"],
        [result("2", "Answered.", toolUseResult={"answers": {"Which language?": "Use R."}})],
        [result("2", 'User has answered your questions: "Which language?"="Use R.". Go on.')],
        [result("1", "ok\n<system-reminder>\nThe user sent the following message:\nUse R.\n</system-reminder>")],
        [queue("enqueue", "Use R."), queue("dequeue"), user("Use R.")],
        [queue("enqueue", "Use R."), queue("remove"), attachment("queued_command", prompt="Use R.")],
        [queue("enqueue", "Use R."), queue("remove", "Use R.")],
        [queue("enqueue", "Use C."), queue("popAll", "Use C."), queue("enqueue", "Use R.")],
        [attachment("queued_command", prompt="Use R."), user("Use R.")],
        [user("Use R.", uuid="same"), user("Use R.", uuid="same")],
    ],
)
def test_typed_words_are_one_turn_wherever_they_are_logged(tmp_path, records):
    log = session(
        user("Go."), reply("a", use("1")), reply("a", use("2", "AskUserQuestion")), *records, reply("b", "OK")
    )
    assert said(read_one(tmp_path, log)) == ["Go.", "Use R."]


def test_repeated_and_quoting_turns_are_kept(tmp_path):
    turns = ["again", "again", "Why is <system-reminder>this</system-reminder> in my log?", "<table>1</table>"]
    assert said(read_one(tmp_path, session(*map(user, turns)))) == turns


def test_a_rewind_abandons_its_branch_and_a_compaction_does_not(tmp_path):
    log = session(
        user("one"),
        reply("a", "1"),
        user("tow"),
        reply("b", "?"),
        user("two", parentUuid="1"),
        {"type": "system", "subtype": "compact_boundary", "parentUuid": None, "logicalParentUuid": "4"},
        user("So far.", isCompactSummary=True),
        user("three"),
        user("four", parentUuid="lost"),
    )
    conversation = read_one(tmp_path, log)
    assert said(conversation) == ["one", "tow", "two", "three", "four"]
    assert [message.text for message in conversation.messages if message.abandoned] == ["tow", "?"]


def test_the_first_turn_can_be_rewound(tmp_path):
    conversation = read_one(tmp_path, session(user("oen"), reply("a", "?"), user("one", parentUuid=None)))
    assert [message.abandoned for message in conversation.messages] == [True, True, False]


def test_side_chains_are_conversations_of_their_own_with_no_user(tmp_path):
    log = session(
        user("Go."),
        user("Search A.", isSidechain=True, parentUuid=None),
        user("Search B.", isSidechain=True, parentUuid=None),
        reply("a", "Found A.", isSidechain=True, parentUuid="1"),
        reply("b", "Found B.", isSidechain=True, parentUuid="2"),
        reply("c", "Done.", parentUuid="0"),
    )
    found, _ = read(tmp_path, log)
    assert [(one.source, one.session, said(one), said(one, "assistant")) for one in found] == [
        ("log", "s1", ["Go."], ["Done."]),
        ("log:2", "s1", [], ["Found A."]),
        ("log:3", "s1", [], ["Found B."]),
    ]


def test_a_copied_session_is_linked_to_its_original(tmp_path):
    for name, first in [("a", "Go."), ("b", "Go."), ("c", "Stop.")]:
        (tmp_path / name).write_text(session(user(first), session_id=name))
    assert [one.session for one in read_logs([tmp_path], Skipped())] == ["a", "a", "c"]


@pytest.mark.parametrize(
    ("arguments", "text", "file", "expected", "partial"),
    [
        ({}, "     1→a\n     2→ 7→b\n\n<system-reminder>Hush.</system-reminder>\n", None, "a\n 7→b", False),
        ({}, "1\ta\n2\t", None, "a\n", False),
        ({"limit": 1}, "1\ta", None, "a", True),
        ({"offset": 5}, "5\te", None, "e", True),
        ({}, "1\ta", {"content": "a\r\n", "startLine": 1, "numLines": 2, "totalLines": 2}, "a\n", False),
        ({}, "1\ta", {"content": "a", "startLine": 1, "numLines": 1, "totalLines": 9}, "a", True),
        ({}, "File unchanged.", None, "File unchanged.", True),
    ],
)
def test_read_gives_the_files_own_text(tmp_path, arguments, text, file, expected, partial):
    log = session(reply("a", use("1", "Read", **arguments)), result("1", text, toolUseResult={"file": file}))
    [(_, logged, content, _)] = calls(read_one(tmp_path, log))
    assert (content, logged.get("partial", False)) == (expected, partial)


def test_mentioned_files_and_images_are_attachments(tmp_path):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "YWJj"}}
    log = session(
        user("Plot @data/a.csv and @b.tsv, drop @app.get( and mail me@lab.org."),
        attachment("file", filename="/lab/data/a.csv", content={"file": {"content": "x\n1\n"}}),
        reply("a", "Done."),
        attachment("file", filename="/lab/restored.py", content={"file": {"content": "pass"}}),
        user([image]),
    )
    turns = [message.attachments for message in read_one(tmp_path, log).messages if message.role == "user"]
    assert turns == [[("data/a.csv", b"x\n1\n"), ("b.tsv", None)], [("image-1.png", b"abc")]]


def test_unknown_records_are_counted_and_bookkeeping_is_not(tmp_path):
    log = session({"type": "summary"}, user("Go."), {"type": "hologram"}, {"type": "user"}, {"type": "progress"})
    [conversation], skipped = read(tmp_path, log)
    assert said(conversation) == ["Go."]
    assert list(skipped.places.values()) == [["log, line 3"], ["log, line 4"]]
