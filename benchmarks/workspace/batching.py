"""32 conversations of two turns on the local model, one at a time and all at once, streamed to the openai client."""

import asyncio
import itertools
import shutil
import time

from openai import AsyncOpenAI

from workspace.commands import TOKEN, plain_run, served

CONVERSATIONS, ALONE, TOKENS = 32, 8, 48
SUBJECTS = ("PCR", "a western blot", "CRISPR", "flow cytometry", "mass spectrometry", "cloning", "RNA-seq", "ELISA")
ASKS = (
    "Explain how {} works.",
    "What can go wrong in {}?",
    "Describe the history of {}.",
    "Which controls does {} need?",
)
REQUESTS = [ask.format(subject) for ask, subject in itertools.product(ASKS, SUBJECTS)]
FOLLOW_UP = "Now say that again for a child."


async def _conversation(client, request):
    messages, tokens, started, first = [], 0, time.perf_counter(), None
    for text in (request, FOLLOW_UP):
        messages.append({"role": "user", "content": text})
        asked = {"model": "rinr", "messages": messages, "max_tokens": TOKENS, "stream_options": {"include_usage": True}}
        reply = ""
        async for chunk in await client.chat.completions.create(**asked, stream=True):
            first = first or time.perf_counter() - started
            reply += "".join(choice.delta.content or "" for choice in chunk.choices)
            tokens += chunk.usage.completion_tokens if chunk.usage else 0
        messages.append({"role": "assistant", "content": reply})
    stored = await client.get(f"../api/conversations/{chunk.id.split('-')[1]}", cast_to=object)
    said = [message["content"] for message in messages]
    is_intact = said == [text for turn in stored["turns"] for text in (turn["text"], turn["answer"])]
    return said, tokens, first, is_intact


async def _timed(address, requests, at_once):
    async with AsyncOpenAI(base_url=f"{address}/v1", api_key=TOKEN, max_retries=0) as client:
        await _conversation(client, "Warm up.")
        started = time.perf_counter()
        if at_once:
            found = await asyncio.gather(*(_conversation(client, request) for request in requests))
        else:
            found = [await _conversation(client, request) for request in requests]
        return found, sum(tokens for _, tokens, _, _ in found) / (time.perf_counter() - started)


def measure(folder):
    run, sample = plain_run(folder / "local"), slice(None, None, CONVERSATIONS // ALONE)
    # A server and a workspace for each side, or the second would find the first's conversations, and have them cached.
    with served(shutil.copytree(run, folder / "alone")) as address:
        alone, rate_alone = asyncio.run(_timed(address, REQUESTS[sample], at_once=False))
    with served(run) as address:
        together, rate = asyncio.run(_timed(address, REQUESTS, at_once=True))
    return {
        "batching_gain": rate / rate_alone,
        "tokens_a_second_alone": rate_alone,
        "tokens_a_second_together": rate,
        "conversations": len(together),
        "lost_or_mixed": sum(not is_intact for *_, is_intact in together),
        "same_as_alone": sum(one[0] == other[0] for one, other in zip(alone, together[sample], strict=True)) / ALONE,
        "first_token_alone_s": max(first for _, _, first, _ in alone),
        "first_token_together_s": max(first for _, _, first, _ in together),
    }
