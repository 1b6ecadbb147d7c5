import asyncio
import sys
import threading
import time
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from rinr_core.agent.calls import format_call, parse_call
from rinr_core.agent.loop import Limits, run_episode
from rinr_core.agent.tools import FunctionTool, load_tools
from rinr_core.errors import BadInput
from rinr_core.models.protocols import Reply
from rinr_core.records import Call, Message
from tests.support import Scripted

RELEASE = threading.Event()


def add(a: int, b: int = 1) -> int:
    """adds two numbers"""
    return a + b


def echo(text: str) -> str:
    return text


def leave() -> None:
    sys.exit("goodbye")


def hang() -> None:
    RELEASE.wait(30)


async def later() -> dict[str, int]:
    return {"a": 1}


TOOLS = {function.__name__: FunctionTool(function) for function in (add, echo, leave, hang, later)}


def episode(*replies, **limits):
    turns = iter(replies)
    chat = Scripted(lambda *_: next(turns)).chat()
    return asyncio.run(run_episode(chat, [Message(role="user", text="go")], TOOLS, Limits(**limits), 0.0, 0))


def test_calls_chain_and_the_last_reply_is_the_answer():
    trajectory = episode("add(2, b=3)", "I will add one.\nadd(5)", "Answer: 6")
    assert [m.text for m in trajectory.messages if m.role == "tool"] == ["5", "6"]
    assert trajectory.calls == (Call(tool="add", arguments={"a": 2, "b": 3}), Call(tool="add", arguments={"a": 5}))
    assert trajectory.reply == "Answer: 6"


@pytest.mark.parametrize(
    ("call", "observation"),
    [
        ("nope(1)", "Error: there is no tool named nope"),
        ("add()", "Error: missing a required argument: 'a'"),
        ("add(x)", "Error: a: Input should be a valid integer"),
        ("leave()", "Error: goodbye"),
        ("echo(007)", "007"),
        ("later()", '{"a": 1}'),
        (f"echo({'a' * 150})", f"{'a' * 50} [50 characters cut] {'a' * 50}"),
    ],
)
def test_what_the_policy_sees_of_a_call(call, observation):
    trajectory = episode(call, "done", max_result_chars=100)
    assert trajectory.messages[1].text.startswith(observation)
    assert len(trajectory.calls) == (not observation.startswith("Error"))


def test_each_budget_ends_the_episode_without_an_answer():
    endings = [
        episode("add(1)", "add(2)", max_turns=2),
        episode(Reply("Answer: 1", 9, "tokens")),
        episode("hang()", max_seconds=0.2),
    ]
    RELEASE.set()
    assert [(t.stop, t.reply) for t in endings] == [("turns", None), ("tokens", None), ("time", None)]


def test_slow_calls_overlap():
    everyone = threading.Barrier(128)

    def meet() -> int:
        return everyone.wait(6)  # half of what 0.1 s in place for each would take

    async def together(tool):
        return await asyncio.gather(*(tool.run(Call(tool="meet", arguments={})) for _ in range(128)))

    assert len(set(asyncio.run(together(FunctionTool(meet))))) == 128


def test_a_quick_call_ends_before_any_other_episode_moves():
    def nap() -> str:
        time.sleep(0.002)
        return "done"

    tool = FunctionTool(nap)
    for _ in range(5):
        with pytest.raises(StopIteration, match="done"):
            tool.run(Call(tool="nap", arguments={})).send(None)


def test_a_tools_schema_comes_from_its_annotations_and_is_part_of_its_version():
    def tool_with(kinds):
        def find(copy: Annotated[str, Field(description="what")], *, kind: kinds = "a") -> threading.Thread: ...

        return FunctionTool(find)

    assert tool_with(Literal["a", "b"]).parameters == {
        "type": "object",
        "properties": {
            "copy": {"type": "string", "description": "what"},
            "kind": {"type": "string", "enum": ["a", "b"], "default": "a"},
        },
        "required": ["copy"],
    }
    assert tool_with(Literal["a", "b"]).version != tool_with(Literal["a", "c"]).version


values = st.text() | st.lists(st.integers() | st.text(), max_size=3)


@given(st.lists(values, max_size=3), st.dictionaries(st.sampled_from(["a", "long_name"]), values))
def test_a_written_call_reads_back(positional, named):
    assert parse_call(format_call("tool", positional, named)) == ("tool", positional, named)


@given(st.text(alphabet="ab=,\"'[]{}() \\"))
def test_any_arguments_parse(text):
    assert parse_call(f"tool({text})").tool == "tool"


def test_only_functions_declared_pure_become_tools(tmp_path):
    (source := tmp_path / "mine.py").write_text("def wipe(): ...\n")
    with pytest.raises(BadInput, match="pure_tool"):
        load_tools([str(source)])
    source.write_text("import rinr\ndef wipe(): ...\n@rinr.pure_tool\ndef look(at: str):\n    'sees'\n")
    assert [tool.usage for tool in load_tools([str(source)]).values()] == ["look(at): sees"]
    source.write_text("import rinr\n@rinr.pure_tool\ndef add(a, b): ...\n")
    with pytest.raises(BadInput, match="type annotation"):
        load_tools([str(source)])
