"""OpenAI messages, ShareGPT and ATIF."""

import json

import pytest

from tasks_harbor.logs import Skipped, read_logs
from tests.tasks_harbor.logs.samples import calls, chat, lines, read, read_one, said


def calling(*ids, arguments="{}"):
    made = [{"id": call_id, "function": {"name": "f", "arguments": arguments}} for call_id in ids]
    return {"role": "assistant", "content": None, "tool_calls": made}


def answer(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def sharegpt(*turns):
    return {"conversations": [{"from": role, "value": text} for role, text in turns]}


def atif(*steps, **fields):
    return {"schema_version": "ATIF-v1.7", "session_id": "run", "steps": steps} | fields


def test_results_find_their_calls_though_ids_repeat_or_are_missing(tmp_path):
    turns = [
        *(calling("1"), calling("1", "2"), answer("2", "b"), answer("1", "a")),
        *(calling("1", "1"), answer("1", "c"), answer("1", "Error: d")),
        *(calling(None, None), answer(None, "e"), answer("9", {"f": 1}), answer("9", "stray")),
    ]
    conversation = read_one(tmp_path, {"messages": turns})
    assert [call[2] for call in calls(conversation)] == [None, "a", "b", "c", "Error: d", "e", '{"f": 1}']
    assert [call[2] for call in calls(conversation) if call[3]] == ["Error: d"]
    assert said(conversation, "tool")[-1] == "stray"


@pytest.mark.parametrize(
    ("logged", "expected"),
    [
        ('{"a": ', {"unparsed": '{"a": '}),
        ("[1]", {"unparsed": "[1]"}),
        ("", {}),
        ({"a": 10**30}, {"a": 10**30}),
        ('{"a": ["\\ud83d\\r\\n"]}', {"a": ["?\n"]}),
    ],
)
def test_arguments(tmp_path, logged, expected):
    assert calls(read_one(tmp_path, [calling("1", arguments=logged)]))[0][1] == expected


CALL = {"name": "f", "arguments": {"a": 1}}


@pytest.mark.parametrize(
    "turns",
    [
        [{"role": "Assistant", "function_call": CALL}, {"role": "function", "name": "f", "content": "2"}],
        [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "2"}]},
        ],
        [
            {
                "role": "assistant",
                "content": [{"type": "reasoning", "value": "Hmm."}, {"type": "tool_call", "value": json.dumps(CALL)}],
            },
            {"role": "tool", "content": [{"type": "text", "value": "2"}]},
        ],
        [
            {"role": "assistant", "content": f"<think>Hmm.</think><tool_call>{json.dumps(CALL)}</tool_call>"},
            {"role": "user", "content": "<tool_response>\n2\n</tool_response>"},
        ],
        [
            {"type": "function_call", "call_id": "1"} | CALL,
            {"type": "function_call_output", "call_id": "1", "output": "2"},
        ],
    ],
)
def test_dialects(tmp_path, turns):
    conversation = read_one(tmp_path, {"messages": [{"role": "USER", "content": "Go."}, *turns]})
    assert [(one.role, one.text) for one in conversation.messages] == [
        ("user", "Go."),
        ("assistant", ""),
        ("tool", "2"),
    ]
    assert calls(conversation) == [("f", {"a": 1}, "2", False)]


def test_sharegpt_answers_parallel_calls_with_one_list(tmp_path):
    record = sharegpt(("human", "Go."), ("function_call", json.dumps([CALL, CALL])), ("observation", '["x", "y"]'))
    conversation = read_one(tmp_path, record | {"system": "Be brief."})
    assert (conversation.format, said(conversation, "system")) == ("sharegpt", ["Be brief."])
    assert [call[2] for call in calls(conversation)] == ["x", "y"]


@pytest.mark.parametrize(("before", "role"), [("Action: count", "tool"), ("What did you see?", "user")])
def test_an_observation_is_output_only_after_an_action(tmp_path, before, role):
    record = sharegpt(("human", "Go."), ("gpt", before), ("human", "Observation: 3 colonies"))
    assert read_one(tmp_path, record).messages[-1].role == role


def test_reviewed_marks_a_message_or_the_last_answer(tmp_path):
    turns = chat("A?")["messages"] + chat("B?")["messages"]
    marked = [turns[0], turns[1] | {"reviewed": True}, *turns[2:]]
    found, _ = read(tmp_path, lines({"messages": marked}, {"messages": turns, "reviewed": True}))
    assert [[message.reviewed for message in one.messages[1::2]] for one in found] == [[True, False], [False, True]]


def test_only_data_urls_are_opened(tmp_path):
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in ("data:image/png;base64,YWJj", "log")]
    [turn] = read_one(tmp_path, [{"role": "user", "content": parts}]).messages
    assert turn.attachments == [("image-1.png", b"abc"), ("log", None)]


def test_bare_turns(tmp_path):
    turns = chat("A?")["messages"]
    for content, count in [(turns, 1), (lines(*turns), 1), (lines(turns, turns), 2), ([turns, turns], 2)]:
        found, _ = read(tmp_path, content)
        assert [len(one.messages) for one in found] == [2] * count


def test_atif_unwraps_the_task_and_joins_results(tmp_path):
    opening = "You are an AI assistant tasked with solving command-line tasks."
    prompt = f"{opening}\nTask Description:\nGo.\n\nCurrent terminal state:\n$"
    call = {"tool_call_id": "1", "function_name": "f", "arguments": {}}
    record = atif(
        {"source": "user", "message": prompt},
        {"source": "agent", "message": "", "tool_calls": [call]},
        {"source": "agent", "message": "ls", "observation": {"results": [{"content": "a.txt"}]}},
        {"source": "agent", "message": "", "tool_calls": [call], "observation": {"results": [{"content": "b"}]}},
        {"source": "user", "message": "New Terminal Output:\n$"},
    )
    conversation = read_one(tmp_path, record)
    assert said(conversation) == ["Go."]
    assert [call[2] for call in calls(conversation)] == [None, "b"]


def test_atif_continuations_and_subagents_share_the_session_and_repeat_nothing(tmp_path):
    go = {"source": "user", "message": "Go."}
    handoff = {"source": "system", "observation": {"results": [{"subagent_trajectory_ref": [{"session_id": "sub"}]}]}}
    records = [
        atif(go, handoff, subagent_trajectories=[atif(go)]),
        atif(go | {"is_copied_context": True}, {"source": "agent", "message": "Done."}, session_id="run-cont-1"),
        atif(go, session_id="sub"),
    ]
    for name, record in enumerate(records):
        (tmp_path / str(name)).write_text(json.dumps(record))
    found = [(one.session, [message.role for message in one.messages]) for one in read_logs([tmp_path], Skipped())]
    assert found == [("run", ["user"]), ("run", ["system"]), ("run", ["assistant"]), ("run", ["system"])]
