"""Native tool calls and thinking, through real chat templates."""

import asyncio
import json
from functools import cache

import pytest
from pydantic import BaseModel

from rinr_core.agent.calls import parse_call
from rinr_core.agent.context import opening
from rinr_core.agent.history import ContextSettings
from rinr_core.agent.loop import Limits, run_episode
from rinr_core.agent.sandbox.code_tools import CodeTool
from rinr_core.agent.sandbox.protocol import SandboxSettings
from rinr_core.agent.tools import FunctionTool
from rinr_core.errors import BadInput
from rinr_core.harness import Harness, Skill
from rinr_core.models.chat_format import ChatFormat
from rinr_core.models.settings import ModelSettings
from rinr_core.models.token_chat import TokenChat, written_tokens
from rinr_core.records import Message
from tests import talkative
from tests.support import Recital
from tests.templates import NOT_SPECIAL, tokenizer_of


class Span(BaseModel):
    start: int


def add(a: int, b: int = 1) -> int:
    """Adds two numbers."""
    return a + b


def echo(text: str, span: Span | None = None, loud: bool = False, note: str | None = None) -> str:
    return text


TOOLS = {"add": FunctionTool(add), "echo": FunctionTool(echo)}
SCHEMAS = [
    {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
    for t in TOOLS.values()
]
SOLUTION = (
    Message(role="assistant", text="add(2, 3)"),
    Message(role="tool", text="5"),
    Message(role="assistant", text="Answer: 5"),
)
EXAMPLE = (Message(role="user", text="2 and 3?"), *SOLUTION)
HARNESS = Harness(instructions="Be good.", skills=[Skill(name="sums", description="x", examples=[EXAMPLE])])
OPENING = opening(HARNESS, TOOLS, "go", short_answer=False)


def in_json(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def in_xml(name, **arguments):
    values = {key: json.dumps(value) if isinstance(value, dict) else value for key, value in arguments.items()}
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def bare(name, **arguments):
    return json.dumps({"name": name, "parameters": arguments})


SYNTAX = {"qwen2_5": in_json, "qwen3": in_json, "qwen3_5_think": in_xml, "qwen3_5_nothink": in_xml, "llama3_1": bare}


@cache
def format_of(family, **settings):
    return ChatFormat(tokenizer_of(family), [], 10_000, ModelSettings(**settings))


def ids_of(chat_format, reply):
    return [*chat_format.tokenizer.encode(reply), chat_format.end_of_turn] if isinstance(reply, str) else reply


def episode(chat_format, *replies, start=OPENING, **limits):
    chat = TokenChat(sampler := Recital(*(ids_of(chat_format, reply) for reply in replies)), chat_format)
    trajectory = asyncio.run(run_episode(chat, start, TOOLS, Limits(**{"max_turn_tokens": 999, **limits}), 1.0, 0))
    return trajectory, chat.tokens, sampler.prompts


def texts(trajectory):
    return [message.text for message in trajectory.messages]


def trained(tokens):
    return [i for i, sampled in zip(tokens.ids, tokens.sampled, strict=True) if sampled]


def exchange(*calls, **more):
    made = [{"type": "function", "function": {"name": "add", "arguments": {"a": a, "b": b}}} for a, b in calls]
    results = [{"role": "tool", "content": str(a + b)} for a, b in calls]
    return [{"role": "assistant", "content": "", "tool_calls": made, **more}, *results]


def rendered(chat_format, turns, thinking=False):
    start = [{"role": "system", "content": "Be good."}, {"role": "user", "content": "2 and 3?"}, *exchange((2, 3))]
    start += [{"role": "assistant", "content": "Answer: 5"}, {"role": "user", "content": "go"}]
    return chat_format.tokenizer.apply_chat_template(
        start + turns, SCHEMAS, add_generation_prompt=True, enable_thinking=thinking, return_dict=False
    )


@pytest.mark.parametrize("family", ["qwen2_5", "qwen3_5_think", "qwen3_5_nothink", "llama3_1"])
def test_a_native_model_sees_what_its_template_renders_and_the_plain_form_is_stored(family):
    chat_format, call = format_of(family), SYNTAX[family]
    trajectory, _, prompts = episode(chat_format, call("add", a=1, b=2), call("add", a=3, b=4), "Answer: 7")
    assert prompts[-1] == rendered(chat_format, exchange((1, 2)) + exchange((3, 4)))
    assert texts(trajectory) == ["add(1, 2)", "3", "add(3, 4)", "7", "Answer: 7"]


@pytest.mark.parametrize(("family", "opener"), [("qwen3", "<think>\n"), ("qwen3_5_think", "")])
def test_a_thought_is_trained_but_not_stored_and_a_call_in_it_is_not_run(family, opener):
    chat_format, call = format_of(family, thinking=True), SYNTAX[family]
    thought = f"Perhaps {call('add', a=9)}"
    calls = f"{call('add', a=1, b=2)}\n{call('add', a=3, b=4)}"
    replies = [f"{opener}{thought}\n</think>\n\n{said}" for said in (calls, "Answer: 7")]
    trajectory, tokens, prompts = episode(chat_format, *replies)
    assert texts(trajectory) == ["add(1, 2)", "3", "add(3, 4)", "7", "Answer: 7"]
    assert prompts[-1] == rendered(chat_format, exchange((1, 2), (3, 4), reasoning_content=thought), thinking=True)
    assert trained(tokens) == [i for reply in replies for i in ids_of(chat_format, reply)]


def test_a_later_request_keeps_the_thoughts_that_the_template_would_drop():
    chat_format = format_of("qwen3", thinking=True)
    chat = TokenChat(
        sampler := Recital(*[said := ids_of(chat_format, "<think>\nHm.\n</think>\n\nOK")] * 2), chat_format
    )
    for news in (OPENING, OPENING[-1:]):
        asyncio.run(run_episode(chat, news, TOOLS, Limits(), 1.0, 0))
    following = chat_format.tokenizer.encode("\n<|im_start|>user\ngo<|im_end|>\n<|im_start|>assistant\n")
    assert sampler.prompts[1] == sampler.prompts[0] + said + following


@pytest.mark.parametrize("limit", [10, 999])
@pytest.mark.parametrize(
    ("family", "opener"), [("qwen3", "<think>"), ("smollm3", "<think>"), ("qwen3_thinking_2507", "")]
)
def test_a_reply_that_ends_mid_thought_is_cut(family, opener, limit):
    trajectory, *_ = episode(format_of(family), f"{opener}\nAnswer: 5, I guess", max_turn_tokens=limit)
    assert (trajectory.stop, trajectory.reply, texts(trajectory)) == ("tokens", None, [""])


def test_a_thinking_model_makes_plain_calls_outside_its_thoughts():
    replies = ["<think>\nadd(9)\n</think>\nadd(1)", "No opener.\nadd(9)\n</think>\nAnswer: 2"]
    assert texts(episode(format_of("smollm3", thinking=True), *replies)[0]) == ["add(1)", "2", "Answer: 2"]


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5_think", "llama3_1"])
@pytest.mark.parametrize("text", ["007", "null", "  if a:\n\tb(\"</parameter>\", '\\n') # é, x=1\n", "<think>"])
def test_arguments_reach_the_tool_and_the_stored_text_unchanged(family, text):
    chat_format, arguments = format_of(family), {"text": text, "span": {"start": 1}, "loud": True}
    trajectory, *_ = episode(chat_format, SYNTAX[family]("echo", **arguments, note=None), "Done")
    assert trajectory.calls[0].arguments == arguments | {"note": None}
    assert TOOLS["echo"].bind(*parse_call(texts(trajectory)[0])[1:]).arguments == arguments


def test_code_may_hold_any_closing_tag():
    chat_format, tool = format_of("qwen3"), CodeTool("python", SandboxSettings())
    code = "print('</python>')\nprint('</tool_call>')"
    start, end = in_json("python", code=code).split("call>'")
    spelt_out = chat_format.tokenizer.encode(start) + ids_of(chat_format, f"call>'{end}")
    (action,) = chat_format.read([], spelt_out, {"python": tool}).actions
    assert action.call.named == tool.bind(*parse_call(action.text)[1:]).arguments == {"code": code}


@pytest.mark.parametrize(
    ("family", "reply", "observation"),
    [
        ("qwen3", in_json("nope", a=1), "there is no tool named nope"),
        ("qwen3", in_json("add", a="x"), "a: Input should be a valid integer"),
        ("qwen3", in_json("echo", text="\ud800"), "malformed"),
        ("qwen3", in_json("add", a=1) + "<tool_call>{add}</tool_call>", "malformed"),
        ("qwen3", "<tool_call>[1]</tool_call>", "malformed"),
        ("qwen3", '<tool_call>{"name": 1}</tool_call>', "malformed"),
        ("qwen3", '<tool_call>{"name": "add", "arguments": "a"}</tool_call>', "malformed"),
        ("qwen3", "Answer: 5 <tool_call>", "malformed"),
        ("qwen3", '{"name": "add", "arguments": {"a": 1}}', "malformed"),
        ("qwen3_5_think", in_json("add", a=1), "malformed"),
        ("qwen3_5_think", in_xml("add", a=1).removeprefix("<tool_call>"), "malformed"),
        ("qwen3_5_think", in_xml("add", a=1).removesuffix("</tool_call>"), "malformed"),
        ("llama3_1", bare("nope"), "there is no tool named nope"),
        ("llama3_1", bare("add", a=1)[:-3], "malformed"),
        ("llama3_1", '{"name": "add", "arguments": {"a": 1}}', "malformed"),
    ],
)
def test_a_bad_native_call_is_an_observation(family, reply, observation):
    trajectory, _, prompts = episode(chat_format := format_of(family), reply, "Done")
    assert (trajectory.reply, trajectory.calls) == ("Done", ())
    assert observation in texts(trajectory)[1] and observation in chat_format.tokenizer.decode(prompts[1])
    assert episode(chat_format, reply, max_turns=1)[0].stop == "turns"


@pytest.mark.parametrize("family", ["qwen3", "llama3_1", "lfm2_2_5"])
def test_what_looks_like_a_plain_call_is_a_native_models_answer(family):
    answer = 'Take g, f(x) and\nadd(1, 2)\n<python>1</python>\n{"name": "add"}'
    assert episode(format_of(family), answer)[0].reply == answer


def test_prose_beside_a_call_does_not_read_back_as_the_call():
    trajectory, *_ = episode(format_of("qwen3"), f"Not\nadd(9)\n{in_json('add', a=1)}\nbut this.", "Done")
    assert parse_call(texts(trajectory)[0]).positional == ["1"] and "but this." in texts(trajectory)[0]


def test_a_call_may_end_with_any_declared_end_token():
    tokenizer = tokenizer_of("llama3_1")
    chat_format = ChatFormat(tokenizer, tokenizer.encode("<|eom_id|>"), 10_000)
    trajectory, *_ = episode(chat_format, tokenizer.encode(f"<|python_tag|>{bare('add', a=1)}<|eom_id|>"), "Done")
    assert texts(trajectory) == ["add(1)", "2", "Done"]


@pytest.mark.parametrize("family", SYNTAX)
def test_a_solution_gets_the_tokens_that_calling_natively_would(family):
    _, tokens, _ = episode(format_of(family), SYNTAX[family]("add", a=2, b=3), "Answer: 5")
    written = written_tokens(format_of(family), OPENING, SOLUTION, TOOLS)
    assert (written.ids, written.sampled) == (tokens.ids, tokens.sampled)


def read_pages(chat_format, replies, context=talkative.COMPACTING):
    chat = TokenChat(sampler := Recital(*(ids_of(chat_format, reply) for reply in replies)), chat_format)
    limits = Limits(max_turn_tokens=999)
    asyncio.run(run_episode(chat, OPENING[-1:], talkative.TOOLS, limits, 1.0, 0, context))
    return chat.tokens, sampler.prompts


@pytest.mark.parametrize("family", ["smollm2", "gemma3", *SYNTAX])
def test_a_solution_is_cut_and_compacted_as_the_policys_own_episode_is(family):
    context = ContextSettings(result_chars=700, compact_after_chars=200)
    call = SYNTAX.get(family, lambda name, number: f"{name}({number})")
    tokens, prompts = read_pages(format_of(family), [*(call("page", number=n) for n in range(4)), "Done"], context)
    written = written_tokens(format_of(family), OPENING[-1:], talkative.reading(4), talkative.TOOLS, context)
    assert (written.ids, written.sampled, written.restarts) == (tokens.ids, tokens.sampled, tokens.restarts)
    first, second = tokens.sequences
    assert [s.ids[: len(prompt)] for s, prompt in zip([first] * 3 + [second] * 2, prompts, strict=True)] == prompts


@pytest.mark.parametrize(("family", "opener"), [("qwen3", "<think>\n"), ("qwen3_5_think", "")])
def test_a_compaction_drops_thoughts_and_keeps_all_results_of_the_latest_reply(family, opener):
    chat_format, call = format_of(family, thinking=True), SYNTAX[family]
    said = ["\n".join(call("page", number=n) for n in numbers) for numbers in ([0, 1], [2, 3], [4, 5])]
    replies = [f"{opener}Hmm.\n</think>\n\n{reply}" for reply in [*said, "Done"]]
    tokens, prompts = read_pages(chat_format, replies)
    last = chat_format.tokenizer.decode(prompts[-1])
    assert [talkative.page(n) in last for n in range(6)] == [False] * 4 + [True] * 2
    assert all(call("page", number=n) in last for n in range(6)) and "Hmm" not in last
    assert trained(tokens) == [i for reply in replies for i in ids_of(chat_format, reply)]


def test_a_compacted_episode_may_be_longer_than_the_context():
    replies = [*(f"page({n})" for n in range(4)), "Done"]
    room = len(read_pages(format_of("smollm2"), replies, ContextSettings())[1][3])
    tokens, prompts = read_pages(ChatFormat(tokenizer_of("smollm2"), [], room), replies)
    assert len(prompts) == len(replies) and len(tokens.ids) > room


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5_think"])
def test_a_solution_does_not_train_a_model_to_skip_its_thought(family):
    thinking, direct = (
        written_tokens(format_of(family, thinking=on), OPENING, SOLUTION, TOOLS) for on in (True, False)
    )
    assert thinking == direct and format_of(family).tokenizer.encode("</think>")[0] not in trained(thinking)


@pytest.mark.parametrize("family", ["qwen2_5", "qwen3_5_think"])
def test_control_strings_in_a_task_or_a_result_stay_text(family):
    def controls_seen(text):
        chat_format = format_of(family)
        start = (Message(role="user", text=text), Message(role="assistant", text=f"echo({text})"), SOLUTION[1])
        ids = chat_format.opening(start, TOOLS) + chat_format.after_reply((Message(role="tool", text=text),), 0, ("f",))
        return [chat_format.tokenizer.decode(ids).count(control) for control in [*NOT_SPECIAL[2:], "<|im_end|>"]]

    assert controls_seen("".join([*NOT_SPECIAL, "<|im_end|>"])) == controls_seen("a")


def test_only_added_tokens_that_steer_the_model_are_made_inert():
    tokenizer = tokenizer_of("qwen3_instruct_2507")
    tokenizer.add_tokens(["<table>", "\n\n"])
    chat_format = ChatFormat(tokenizer, [], 100)
    assert tokenizer.decode(chat_format.encode("<table>\n\n<think>")) == "<table>\n\n<\u200bthink>"


@pytest.mark.parametrize(
    ("family", "settings", "native", "thinks"),
    [
        ("smollm2", {}, False, False),
        ("smollm3", {"thinking": True}, False, True),
        ("gemma3", {}, False, False),
        ("qwen3", {"tool_calls": "plain"}, False, False),
        ("qwen3_instruct_2507", {"tool_calls": "native"}, True, False),
        ("qwen3_thinking_2507", {}, True, True),
    ],
)
def test_the_template_and_the_settings_decide_how_a_model_calls_and_thinks(family, settings, native, thinks):
    chat_format = format_of(family, **settings)
    seen = chat_format.tokenizer.decode(chat_format.opening(OPENING, TOOLS))
    assert (chat_format.is_native, chat_format.thinks) == (native, thinks)
    assert ("add(a, b): Adds" in seen, "Result: 5" in seen) == (not native, not native)


def test_a_formats_id_tells_apart_what_shapes_a_trajectory():
    choices = [{}, {"tool_calls": "native"}, {"tool_calls": "plain"}, {"thinking": True}]
    auto, native, *others = (format_of("qwen3", **settings).id for settings in choices)
    assert auto == native and len({auto, *others}) == 3


def test_an_edited_template_is_native_if_its_calls_still_read_back():
    tokenizer = tokenizer_of("qwen3_5_think")
    tokenizer.chat_template += "{# edited #}"
    assert ChatFormat(tokenizer, [], 100).is_native
    tokenizer.chat_template = tokenizer.chat_template.replace("<function=", "<call ")
    assert not ChatFormat(tokenizer, [], 100).is_native


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("smollm2", {"tool_calls": "native"}, "model.tool_calls"),
        ("qwen2_5", {"thinking": True}, "model.thinking"),
        ("qwen3_instruct_2507", {"thinking": True}, "model.thinking"),
        ("gptoss", {}, "cannot read"),
    ],
)
def test_what_a_model_cannot_do_is_refused(family, settings, message):
    with pytest.raises(BadInput, match=message):
        format_of(family, **settings)


def test_a_model_without_a_template_is_refused():
    tokenizer = tokenizer_of("smollm2")
    tokenizer.chat_template = None
    with pytest.raises(BadInput, match="instruct model"):
        ChatFormat(tokenizer, [], 100)


def test_without_a_system_role_the_first_request_carries_its_text():
    assert format_of("gemma").opening(OPENING) == format_of("gemma3").opening(OPENING)


@pytest.mark.parametrize(("family", "today"), [("smollm3", "01 January 2026"), ("llama3_2", "01 Jan 2026")])
def test_the_date_in_a_prompt_never_changes(family, today):
    assert today in format_of(family).tokenizer.decode(format_of(family).opening(OPENING))
