"""The real `openai` client."""

import openai
import pytest

from tests.workspace import TOKEN, until


@pytest.fixture(scope="module")
def theirs(client):
    with openai.OpenAI(base_url=f"{client.address}/v1", api_key=TOKEN, max_retries=0) as theirs:
        yield theirs


def user(text):
    return {"role": "user", "content": text}


def conversation_of(client, reply):
    return client.read(f"/api/conversations/{reply.id.split('-')[1]}")


def test_it_lists_the_versions_and_a_wrong_key_is_refused(theirs):
    assert [model.id for model in theirs.models.list()] == ["rinr", "rinr-v1"]
    with pytest.raises(openai.AuthenticationError):
        theirs.with_options(api_key="another").models.list()


def test_a_later_request_goes_on_in_its_conversation_with_the_calls_that_the_client_never_saw(theirs, client, endpoint):
    messages = [{"role": "system", "content": "Be kind."}, user("twice 44")]
    first = theirs.chat.completions.create(model="rinr", messages=messages)
    assert (first.choices[0].message.content, first.usage.total_tokens) == ("It gave 88", 220)
    messages += [first.choices[0].message, user([{"type": "text", "text": "count them"}])]
    second, again = (theirs.chat.completions.create(model="rinr", messages=messages) for _ in range(2))
    assert [reply.choices[0].message.content for reply in (second, again)] == ["3", "2"]
    assert len(conversation_of(client, second)["turns"]) == 2
    assert endpoint.requests[-1]["messages"][0]["content"].endswith("Be kind.")


def test_a_follow_up_that_could_be_either_clients_goes_into_neithers_conversation(theirs, client):
    messages = [user("say the same")]
    replies = [theirs.chat.completions.create(model="rinr", messages=messages) for _ in range(2)]
    later = theirs.chat.completions.create(
        model="rinr", messages=[*messages, replies[0].choices[0].message, user("count")]
    )
    assert [len(conversation_of(client, reply)["turns"]) for reply in replies] == [1, 1]
    assert later.choices[0].message.content == "2" and conversation_of(client, later)["conversation"]["private"]


@pytest.mark.parametrize(
    ("text", "stop", "expected"),
    [("twice 4", None, "It gave 8"), ("say a b\nf(x) is c", None, "a b\nf(x) is c"), ("say a b c d", "b c", "a ")],
)
def test_a_stream_says_what_a_whole_reply_says(theirs, text, stop, expected):
    asked = {"model": "rinr", "messages": [user(text)], "stop": stop}
    with theirs.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    for reply in (streamed, theirs.chat.completions.create(**asked)):
        assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (expected, "stop") and reply.usage


def test_a_client_that_hangs_up_stops_the_answer_and_store_false_keeps_it_out_of_learning(theirs, client):
    with theirs.chat.completions.create(model="rinr", messages=[user("ramble on")], stream=True, store=False) as stream:
        chunk = next(stream)
    until(lambda: conversation_of(client, chunk)["turns"][0]["status"] == "stopped", 10)
    assert conversation_of(client, chunk)["conversation"]["private"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_answer_is_an_error(theirs, stream):
    with pytest.raises(openai.APIError, match="The answer failed"):
        list(theirs.chat.completions.create(model="rinr", messages=[user("break off")], stream=stream))


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"n": 2}, "n: "),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "uses its own"),
        ({"response_format": {"type": "json_object"}}, "only be text"),
        ({"messages": [user([{"type": "image_url", "image_url": {"url": "file:a.png"}}])]}, "data URLs"),
        ({"model": "rinr-v9"}, "no model"),
    ],
)
def test_what_it_cannot_honour_is_refused_with_the_reason(theirs, asked, words):
    with pytest.raises((openai.BadRequestError, openai.NotFoundError), match=words):
        theirs.chat.completions.create(**{"model": "rinr", "messages": [user("say hi")]} | asked)
