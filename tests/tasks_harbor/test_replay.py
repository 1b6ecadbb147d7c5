import json
import re
from collections import Counter

import pytest

from rinr import pure_tool
from rinr.lab import logs
from rinr_core.agent.tools import FunctionTool, load_tools
from rinr_core.redaction import RedactionSettings
from tasks_harbor.from_logs import convert
from tests.samples import chat, write_chats

TOOLS = load_tools(["rinr.lab.tools"])


@pure_tool
def minus(a: int, b: int) -> int:
    return a - b


@pure_tool
def owner(sample: str) -> str:
    return f"{sample}@lab.org"


def outcomes_of(path):
    tools = {**TOOLS, "minus": FunctionTool(minus), "owner": FunctionTool(owner)}
    return convert([path], tools, RedactionSettings(), path.parent).outcomes


def references(tmp_path, chats):
    return [outcome.task.reference for outcome in outcomes_of(write_chats(tmp_path / "logs.jsonl", *chats))]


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
    outcomes = outcomes_of(tmp_path / "logs.jsonl")
    truths = [true_answer(outcome.episode.instruction) for outcome in outcomes]
    proven = [(o.task, truth) for o, truth in zip(outcomes, truths, strict=True) if o.task.reference]
    assert all(task.reference == truth for task, truth in proven) and len(proven) > 0.8 * len(outcomes)
    families = Counter(task.family for task, _ in proven)
    assert len(families) == 5 and families["cloned_with + site"] > 200
    assert not any(o.task.solution for o in outcomes if not o.task.reference)


def work(tool, said, **arguments):
    call = {"id": "1", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": said},
        {"role": "assistant", "content": f"It is {said}."},
    ]


def asked(enzyme, said, called=None, tool="site"):
    return chat(f"Site of {enzyme}?", *work(tool, said, enzyme=called or enzyme), "Perfect, thanks!", "Any time.")


def test_a_reference_comes_from_running_the_right_steps_again_and_never_from_approval(tmp_path):
    sound = [asked("EcoRI", "GAATTC"), asked("BamHI", "GGATCC"), asked("XhoI", "CTCGAG")]
    unsound = [asked("NotI", "AAAA"), asked("PstI", "GAATTC", called="EcoRI"), asked("SmaI", "blunt", tool="ends")]
    assert references(tmp_path, sound + unsound) == ["GAATTC", "GGATCC", "CTCGAG", "GCGGCCGC", None, None]


def test_one_conversation_alone_proves_no_method(tmp_path):
    assert references(tmp_path, [asked("EcoRI", "GAATTC")] * 3) == [None] * 3


def test_swapped_arguments_are_outvoted(tmp_path):
    right = [chat(f"Take {n} from 50.", *work("minus", str(50 - n), a=50, b=n)) for n in (1, 2, 3)]
    swapped = [chat(f"Take {n} from 50.", *work("minus", str(n - 50), a=n, b=50)) for n in (4, 5)]
    assert references(tmp_path, right + swapped) == ["49", "48", "47", None, None]


def test_a_call_with_the_wrong_one_of_two_values_is_outvoted(tmp_path):
    def picked(other, used, site):
        return chat(f"We ran out of {other}. Site of BamHI?", *work("site", site, enzyme=used))

    right = [picked(other, "BamHI", "GGATCC") for other in ("SmaI", "PstI", "NotI")]
    wrong = [picked("EcoRI", "EcoRI", "GAATTC"), picked("XhoI", "XhoI", "CTCGAG")]
    assert references(tmp_path, right + wrong) == ["GGATCC"] * 3 + [None] * 2


@pytest.mark.parametrize("correction", ["Sorry, I meant BamHI.", "Oops, BamHI, not {}.", "Use BamHI."])
def test_a_correction_that_every_assistant_ignores_gives_no_reference(tmp_path, correction):
    def stubborn(enzyme, site):
        steps = work("site", site, enzyme=enzyme)
        return chat(f"Site of {enzyme}?", *steps, correction.format(enzyme), *steps)

    assert references(tmp_path, [stubborn("EcoRI", "GAATTC"), stubborn("XhoI", "CTCGAG")]) == [None, None]


def test_a_private_result_is_no_reference(tmp_path):
    chats = [chat(f"Who owns {name}?", *work("owner", f"{name}@lab.org", sample=name)) for name in ("s1", "s2")]
    assert references(tmp_path, chats) == [None, None]


def test_a_reviewed_answer_is_a_reference(tmp_path):
    long = "Sticky ends anneal, so ligation is more efficient."
    chats = [
        chat(f"Q{n}?", {"role": "assistant", "content": a, "reviewed": True}) for n, a in enumerate(["Answer: 4", long])
    ]
    short, judged = (outcome.task for outcome in outcomes_of(write_chats(tmp_path / "logs.jsonl", *chats)))
    assert (short.reference, short.basis, short.rubric[0].check) == ("4", "reviewed", "number")
    assert (judged.reference, judged.rubric[0].check, judged.solution[-1].text) == (long, "judge", long)


def test_half_an_emoji_loses_no_conversation(tmp_path):
    rows = [asked("EcoRI", "GAATTC \ud83d"), asked("BamHI", "GGATCC"), asked("XhoI", "x", called="\ud83d")]
    assert references(tmp_path, rows) == ["GAATTC", "GGATCC", None]


@pytest.mark.parametrize("objection", ["That's wrong, I want its reverse.", "That's not it: the reverse complement."])
def test_an_objection_that_may_change_the_question_gives_no_reference(tmp_path, objection):
    steps = work("site", "CTCGAG", enzyme="XhoI")
    objected = chat("Site of XhoI?", *steps, {"role": "user", "content": objection}, *steps)
    assert references(tmp_path, [asked("EcoRI", "GAATTC"), asked("BamHI", "GGATCC"), objected])[2] is None
