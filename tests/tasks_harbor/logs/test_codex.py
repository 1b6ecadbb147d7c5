import json

import pytest

from tasks_harbor.logs import Skipped, read_logs
from tests.tasks_harbor.logs.samples import calls, lines, read_one, said


def header(**fields):
    return {"type": "session_meta", "payload": {"id": "t1", "cwd": "/lab"} | fields}


def item(kind, **fields):
    return {"type": "response_item", "payload": {"type": kind} | fields}


def event(kind, **fields):
    return {"type": "event_msg", "payload": {"type": kind} | fields}


def message(role, *texts):
    return item("message", role=role, content=[{"type": "input_text", "text": text} for text in texts])


def typed(text):
    return message("user", text), event("user_message", message=text)


def test_a_turn_logged_twice_is_one_and_a_turn_typed_twice_is_two(tmp_path):
    answer = event("agent_message", message="Done."), message("assistant", "Done.")
    conversation = read_one(tmp_path, lines(header(), *typed("again"), *answer, *typed("again")[::-1], *answer))
    assert [one.text for one in conversation.messages] == ["again", "Done."] * 2
    assert (conversation.format, conversation.session, conversation.folder) == ("codex", "t1", "/lab")


def test_context_is_not_typed(tmp_path):
    log = lines(
        header(),
        message("developer", "Be careful."),
        message(
            "user", "# AGENTS.md instructions for /lab\n<INSTRUCTIONS>Tabs.</INSTRUCTIONS>", "<new_one>x</new_one>"
        ),
        *typed("# Context from my IDE setup:\n## Active file: a.py\n## My request for Codex:\nFix it.\n"),
        message("user", "<turn_aborted>Stopped.</turn_aborted>"),
        *typed("<my_config>1</my_config>"),
    )
    assert said(read_one(tmp_path, log)) == ["Fix it.", "<my_config>1</my_config>"]


@pytest.mark.parametrize(
    ("output", "failed"),
    [
        ("a.txt", False),
        (json.dumps({"output": "a.txt", "metadata": {"exit_code": 2}}), True),
        ("Exit code: 0\nWall time: 1 seconds\nOutput:\na.txt", False),
        ("Chunk ID: 1\nWall time: 1 seconds\nProcess exited with code 1\nOutput:\na.txt", True),
        ([{"type": "input_text", "text": "a.txt"}], False),
        ({"type": "input_text", "text": "a.txt"}, False),
        ({"content": "a.txt", "success": False}, True),
    ],
)
def test_output_is_unwrapped(tmp_path, output, failed):
    call = item("function_call", name="shell", call_id="1", arguments='{"command": "ls"}')
    log = lines(header(), call, item("function_call_output", call_id="1", output=output))
    assert calls(read_one(tmp_path, log)) == [("shell", {"command": "ls"}, "a.txt", failed)]


def test_answers_to_questions_and_rollbacks(tmp_path):
    log = lines(
        header(),
        *typed("Plot it."),
        item("function_call", name="request_user_input", call_id="1", arguments="{}"),
        item("function_call_output", call_id="1", output=json.dumps({"answers": {"scale": {"answers": ["Log"]}}})),
        *typed("Oops."),
        event("thread_rolled_back", num_turns=1),
    )
    turns = [(one.text, one.abandoned) for one in read_one(tmp_path, log).messages if one.role == "user"]
    assert turns == [("Plot it.", False), ("Log", False), ("Oops.", True)]


def test_an_image_is_kept_from_the_copy_that_holds_it(tmp_path):
    parts = [
        {"type": "input_text", "text": "<image>"},
        {"type": "input_image", "image_url": "data:image/png;base64,YWJj"},
    ]
    log = lines(
        header(),
        event("user_message", message="", local_images=["/a.png"]),
        item("message", role="user", content=parts),
    )
    [turn] = read_one(tmp_path, log).messages
    assert (turn.role, turn.attachments) == ("user", [("image-1.png", b"abc")])


def test_forks_and_subagents_share_the_session(tmp_path):
    spawned = {"subagent": {"thread_spawn": {"parent_thread_id": "t2"}}}
    for name, first in enumerate([header(), header(id="t2", forked_from_id="t1"), header(id="t3", source=spawned)]):
        (tmp_path / str(name)).write_text(lines(first, *typed("Go.")))
    found = [(one.session, said(one)) for one in read_logs([tmp_path], Skipped())]
    assert found == [("t1", ["Go."]), ("t1", ["Go."]), ("t1", [])]


def test_bare_records(tmp_path):
    items = [
        message("user", "<environment_context><cwd>/lab</cwd></environment_context>"),
        message("user", "Go."),
        item("reasoning"),
        item("local_shell_call", call_id="1", action={"command": ["ls"]}),
        item("function_call_output", call_id="1", output="a.txt"),
    ]
    first = {"id": "t1", "timestamp": "today", "instructions": None}
    conversation = read_one(tmp_path, lines(first, {"record_type": "state"}, *(one["payload"] for one in items)))
    assert (said(conversation), conversation.session, conversation.folder) == (["Go."], "t1", "/lab")
    assert calls(conversation) == [("local_shell", {"command": ["ls"]}, "a.txt", False)]


def test_the_exec_stream(tmp_path):
    command = {"id": "1", "type": "command_execution", "command": "ls b", "aggregated_output": "no b", "exit_code": 2}
    log = lines(
        {"type": "thread.started", "thread_id": "t1"},
        {"type": "item.started", "item": command},
        {"type": "item.completed", "item": command},
        {"type": "item.completed", "item": {"type": "agent_message", "text": "None there."}},
    )
    conversation = read_one(tmp_path, log)
    assert calls(conversation) == [("command_execution", {"command": "ls b"}, "no b", True)]
    assert said(conversation, "assistant") == ["", "None there."]
