import json
import re
from collections import Counter

import pytest

from rinr.lab import logs
from rinr_core.agent.loop import Limits
from rinr_core.agent.tools import load_tools
from rinr_core.errors import BadInput
from rinr_core.records import Conversation, LogMessage
from tasks_harbor.columns import Columns
from tasks_harbor.episodes import episodes_of, whole
from tasks_harbor.sources import load_tasks
from tests.support import write_jsonl

TOOLS = load_tools(["rinr.lab.tools"])


def tasks_of(path):
    return load_tasks(path, Columns(), TOOLS, Limits())


def true_answer(instruction):
    """Worked out from the generator's own wordings, with no help from the logs."""
    for family in logs.FAMILIES:
        for wording in (*family.wordings, f"{family.vague} It is {{{family.values[-1]}}}."):
            if match := re.fullmatch(re.sub(r"\\{(\w+)\\}", r"(?P<\1>\\w+)", re.escape(wording)), instruction):
                result = family.steps[0](**match.groupdict())
                for step in family.steps[1:]:
                    result = step(result)
                return str(result)
    raise AssertionError(f"not a question that anyone asked: {instruction}")


@pytest.mark.parametrize("seed", [0, 1])
def test_no_planted_error_becomes_a_reference(tmp_path, seed):
    logs.write_logs(tmp_path / "logs.jsonl", seed)
    found = tasks_of(tmp_path / "logs.jsonl")
    assert [task.reference for task in found.tasks] == [true_answer(task.instruction) for task in found.tasks]
    assert len(found.tasks) > 0.8 * found.intake.read["episodes"]
    assert found.intake.tasks + sum(found.intake.dropped.values()) == found.intake.read["episodes"]
    families = Counter(task.family for task in found.tasks)
    assert len(families) == 5 and families["cloned_with + site"] > 200


def asked(enzyme, said, called=None, tool="site"):
    call = {"id": "1", "function": {"name": tool, "arguments": json.dumps({"enzyme": called or enzyme})}}
    return {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": f"Site of {enzyme}?"}]},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "content": said},
            {"role": "assistant", "content": f"It is {said}."},
            {"role": "user", "content": "Perfect, thanks!"},
            {"role": "assistant", "content": "Any time."},
        ]
    }


def test_a_reference_comes_from_running_the_right_steps_again(tmp_path):
    sound = [asked("EcoRI", "GAATTC"), asked("BamHI", "GGATCC"), asked("XhoI", "CTCGAG")]
    unsound = [asked("NotI", "AAAA"), asked("PstI", "GAATTC", called="EcoRI"), asked("SmaI", "blunt", tool="ends")]
    found = tasks_of(write_jsonl(tmp_path / "logs.jsonl", sound + unsound))
    assert [task.reference for task in found.tasks] == ["GAATTC", "GGATCC", "CTCGAG", "GCGGCCGC"]


def test_one_conversation_alone_proves_no_method(tmp_path):
    with pytest.raises(BadInput, match="do not bear its method out"):
        tasks_of(write_jsonl(tmp_path / "logs.jsonl", [asked("EcoRI", "GAATTC")] * 3))


def test_a_broken_conversation_is_named_by_line(tmp_path):
    with pytest.raises(BadInput, match=r"logs\.jsonl, line 2"):
        tasks_of(write_jsonl(tmp_path / "logs.jsonl", [asked("EcoRI", "GAATTC"), {"messages": [{"text": "hi"}]}]))


@pytest.mark.parametrize(
    ("turns", "instructions"),
    [
        (["Size of it?", "Of what?", "Of pA1."], ["Size of it? Of pA1."]),
        (["Size of pA1 or pA12?", "5", "Sorry, pB2, not pA1."], ["Size of pB2 or pA12?"]),
        (["Size of pA1?", "5", "Actually, in kb."], ["Size of pA1? Actually, in kb."]),
        (["Size of pA1?", "5", "That doesn't look right."], ["Size of pA1?"]),
        (["Size of pA1?", "5", "Thanks!", "Anything else?", "Size of pB2?"], ["Size of pA1?", "Size of pB2?"]),
    ],
)
def test_turns_are_folded_into_one_instruction_for_each_goal(turns, instructions):
    messages = [LogMessage(role="assistant" if at % 2 else "user", text=text) for at, text in enumerate(turns)]
    assert [episode.instruction for episode in episodes_of(Conversation(source="", messages=messages))] == instructions


@pytest.mark.parametrize(
    ("value", "text", "found"),
    [("10.0", "Halve 10.", True), ("2.5", "2.50 ml", True), ("10", "100 or 10.5", False), ("12", "pRL12", False)],
)
def test_a_value_is_found_however_it_is_spelt_and_only_whole(value, text, found):
    assert bool(whole(value).search(text)) is found


def test_half_an_emoji_loses_no_conversation(tmp_path):
    rows = [asked("EcoRI", "GAATTC \ud83d"), asked("BamHI", "GGATCC"), asked("XhoI", "x", called="\ud83d")]
    assert len(tasks_of(write_jsonl(tmp_path / "logs.jsonl", rows)).tasks) == 2
