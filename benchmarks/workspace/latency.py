"""What the workspace adds to an endpoint's first token. The endpoint is scripted, in a process of its own."""

import asyncio
import json
import multiprocessing
import socket
import time
from contextlib import closing, contextmanager
from statistics import median, quantiles

from aiohttp import web
from openai import OpenAI

from rinr.serving.records import Conversation, Turn
from rinr.serving.workspace import Workspace
from rinr_core.store import RunStore
from workspace.commands import TOKEN, plain_run, served

REQUESTS, WARM_UP, STORED = 200, 5, 20_000
FIRST_TOKEN_SECONDS, TOKEN_SECONDS = 0.02, 0.01


def measure(folder):
    with _endpoint() as url:
        run = plain_run(folder / "remote", f"policy.url={url}", "policy.model=m")
        figures = _added("first_token_added", url, run)
        with closing(Workspace(RunStore(run))) as workspace, workspace.transaction():
            for name in map(str, range(STORED)):
                workspace.put(Conversation(id=name, version=1, troubled=False))
                workspace.put(
                    Turn(conversation=name, number=1, text="Hello. " * 50, status="answered", transcript=name)
                )
        return figures | _added(f"first_token_added_with_{STORED}_stored", url, run)


def _added(name, url, run):
    with served(run) as address:
        clients = [OpenAI(base_url=base, api_key=TOKEN, max_retries=0) for base in (url, f"{address}/v1")]
        pairs = [[_first_token(client, number) for client in clients] for number in range(WARM_UP + REQUESTS)]
    added = [1000 * (through - direct) for direct, through in pairs[WARM_UP:]]
    return {f"{name}_ms": median(added), f"{name}_p99_ms": quantiles(added, n=100)[-1]}


def _first_token(client, number):
    started, messages = time.perf_counter(), [{"role": "user", "content": f"Question {number}: what is a plasmid?"}]
    stream = client.chat.completions.create(model="rinr", messages=messages, stream=True)
    first, *_ = (time.perf_counter() for chunk in stream if chunk.choices and chunk.choices[0].delta.content)
    return first - started


@contextmanager
def _endpoint():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener,))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()


def _serve(listener):
    async def complete(request):
        if not (await request.json()).get("stream"):
            return web.json_response({"choices": [{"message": {"content": "A ring."}, "finish_reason": "stop"}]})
        await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        await asyncio.sleep(FIRST_TOKEN_SECONDS)
        for word, end in (("A", None), (" ring", None), (".", "stop")):
            chunk = {"choices": [{"index": 0, "delta": {"content": word}, "finish_reason": end}]}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
            await asyncio.sleep(TOKEN_SECONDS)
        return response

    (app := web.Application()).router.add_post("/v1/chat/completions", complete)
    web.run_app(app, sock=listener, print=None)
