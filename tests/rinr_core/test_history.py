"""The harness's context settings, in the agent loop."""

import asyncio
from itertools import chain, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rinr_core.agent.calls import format_call, parse_call, settled_words, text_before_call
from rinr_core.agent.history import ContextSettings, make_room, seen
from rinr_core.agent.loop import Limits, run_episode
from rinr_core.models.protocols import Reply
from rinr_core.records import Message
from tests.support import Scripted
from tests.talkative import COMPACTING, TOOLS, page

OPENING = [Message(role="system", text="Be good. " * 50), Message(role="user", text="Read on. " * 50)]


def episode(replies, context, **limits):
    turns = iter(replies)
    policy, limits = Scripted(lambda *_: next(turns)), Limits(max_turns=99, **limits)
    return asyncio.run(run_episode(policy.chat(), OPENING, TOOLS, limits, 0.0, 0, context)), policy.seen


def chars(messages):
    return sum(len(message.text) for message in messages)


@pytest.mark.parametrize(("asked", "ceiling", "kept"), [(100, 300, 100), (500, 300, 300), (None, 300, 300)])
def test_a_result_keeps_its_head_and_tail_and_a_harness_cannot_raise_the_ceiling(asked, ceiling, kept):
    _, views = episode(["page(1)", "Done"], ContextSettings(result_chars=asked), max_result_chars=ceiling)
    whole = page(1)
    assert views[1][-1].text == f"{whole[: kept // 2]} [{len(whole) - kept} characters cut] {whole[-kept // 2 :]}"


def test_the_policy_sees_stubs_and_the_trajectory_keeps_the_full_turns():
    replies = [*(f"page({number})" for number in range(9)), "Done"]
    (whole, unchanged), (trajectory, views) = episode(replies, ContextSettings()), episode(replies, COMPACTING)
    assert trajectory.messages == whole.messages and "compactions" not in whole.model_dump()
    assert [at for at in range(1, 10) if views[at][: len(views[at - 1])] != views[at - 1]] == [3, 5, 7]
    assert trajectory.compactions == 3
    assert all(view[:2] == OPENING and view[-2:] == full[-2:] for view, full in zip(views, unchanged, strict=True))
    assert views[-1][3].text == f"{page(0)[:40]} [{len(page(0)) - 80} characters cut] {page(0)[-40:]}"


def test_turns_within_the_limit_are_left_alone():
    replies = [*["page(1)"] * 5, "Done"]
    size = chars(episode(replies, ContextSettings())[0].messages[:-1])
    counts = [episode(replies, ContextSettings(compact_after_chars=limit))[0].compactions for limit in (size, size - 1)]
    assert counts == [0, 1]


@pytest.mark.parametrize(
    "call",
    [f"<python>\n{page(1)}\n</python>", format_call("save", [page(1), 7], {"lines": page(2).split(), "to": "a.txt"})],
)
def test_a_long_call_shrinks_to_a_call(call):
    reply = Message(role="assistant", text=f"{page(3)}\n{call}")
    past = [OPENING, [reply, Message(role="tool", text="ok")], [Message(role="assistant", text="Done")]]
    stub = seen(past, COMPACTING, TOOLS).messages[2].text
    before, after = parse_call(call), parse_call(stub)
    assert len(stub) < 400 and "characters cut" in after.positional[0]
    assert (after.tool, after.positional[1:]) == (before.tool, before.positional[1:])
    assert after.named.get("to") == before.named.get("to")


@given(st.lists(st.tuples(st.integers(0, 900), st.sampled_from(["tool", "user"]), st.integers(0, 3000)), max_size=12))
def test_requests_stay_whole_and_no_more_is_read_again_than_has_been_cut(sizes):
    past = [OPENING, *([Message(role="assistant", text="a" * a), Message(role=r, text="b" * b)] for a, r, b in sizes)]
    views = [seen(past[:end], COMPACTING, TOOLS) for end in range(1, len(past) + 1)]
    for (before, view), latest in zip(pairwise(views), past[1:], strict=True):
        assert view.starts_over == (view.messages != before.messages + latest) and view.messages[-2:] == latest
    whole, last = [message for exchange in past for message in exchange], views[-1].messages
    assert [m for m in last if m.role == "user"] == [m for m in whole if m.role == "user"]
    assert sum(chars(view.messages[2:]) for view in views if view.starts_over) <= chars(whole) - chars(last)


def test_a_later_step_compacts_the_earlier_ones_and_keeps_every_request():
    turns = iter(["page(1)", "page(2)", "First", "page(3)", "Second"])
    policy, past, second = Scripted(lambda *_: next(turns)), [], Message(role="user", text="And more. " * 10)
    chat = policy.chat()
    steps = [
        asyncio.run(run_episode(chat, news, TOOLS, Limits(), 0.0, 0, COMPACTING, past)) for news in (OPENING, [second])
    ]
    assert [step.compactions for step in steps] == [0, 1]
    last = policy.seen[-1]
    assert (last[:2], last[6].text, last[7], last[-1].text) == (OPENING, "First", second, page(3))
    assert "characters cut" in last[3].text


def test_roles_still_alternate_after_a_step_that_ran_out_of_time():
    def script(messages, _):
        if len(messages) == len(OPENING):
            raise TimeoutError
        return "Done"

    chat, past = Scripted(script).chat(), []
    for news in (OPENING, OPENING[1:]):
        asyncio.run(run_episode(chat, news, TOOLS, Limits(), 0.0, 0, COMPACTING, past))
    assert [m.role for m in seen(past, COMPACTING, TOOLS).messages] == ["system", *["user", "assistant"] * 2]


def test_an_episode_that_fills_the_context_goes_on_with_its_old_turns_shortened_and_then_dropped():
    context, calls = chars(OPENING) + 3 * len(page(1)), iter(range(60))

    def script(messages, _):
        if chars(messages) > context:
            return Reply("", 0, "context")
        return "Done" if (number := next(calls, None)) is None else f"page({number})"

    policy = Scripted(script)
    trajectory = asyncio.run(run_episode(policy.chat(), OPENING, TOOLS, Limits(max_turns=61), 0.0, 0))
    assert (trajectory.reply, len(trajectory.messages)) == ("Done", 121) and trajectory.compactions
    last = policy.seen[-1]
    assert (last[:2], last[-1].text) == (OPENING, page(59)) and last[2].text != "page(0)"


def test_a_request_that_is_too_long_by_itself_ends_the_episode():
    trajectory, views = episode(["page(1)", Reply("", 0, "context")], ContextSettings())
    assert (trajectory.stop, len(views)) == ("context", 2)


@given(st.lists(st.tuples(st.integers(0, 900), st.sampled_from(["tool", "user"]), st.integers(0, 3000)), max_size=12))
def test_making_room_ends_and_keeps_the_latest_request_and_result_and_the_true_counts(sizes):
    exchanges = ([Message(role="assistant", text="a" * a), Message(role=r, text="b" * b)] for a, r, b in sizes)
    past, cuts = [OPENING.copy(), *exchanges], {f"[{size - 80} c" for a, _, b in sizes for size in (a, b)}
    whole = list(chain(*past))
    request = [message for message in whole if message.role == "user"][-1]
    while make_room(past, TOOLS):
        left = list(chain(*past))
        assert (left[0], left[-1]) == (whole[0], whole[-1]) and request in left
        assert [message.role == "assistant" for message in left[1:]] == [bool(at % 2) for at in range(len(left) - 1)]
        assert all(any(cut in message.text for cut in cuts) for message in left if "cut" in message.text)
    assert past[0] == [OPENING[0], request] and len(past) <= 2


@given(st.lists(st.sampled_from(["Hi", " ", "\n", "page", "(1)", "f(", ")", "<python>", "pa", "."]), max_size=9))
def test_words_that_have_been_streamed_are_never_taken_back(pieces):
    reply, tools = "".join(pieces), ["page", "python"]
    for end in range(len(reply)):
        assert text_before_call(reply, tools).strip().startswith(settled_words(reply[:end], tools))
