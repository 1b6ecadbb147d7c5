"""An OpenAI-compatible server on loopback whose replies are scripted."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Raw(NamedTuple):
    """A reply as it is, in place of a chat completion."""

    status: int
    body: str
    delay: float = 0.0


def refusal(status, message):
    return Raw(status, json.dumps({"error": {"message": message}}))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        reply = self.server.script(request)
        if not isinstance(reply, Raw):
            message = {"role": "assistant", "content": reply if isinstance(reply, str) else json.dumps(reply)}
            usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
            reply = Raw(200, json.dumps({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}))
        time.sleep(reply.delay)
        with suppress(OSError):
            self.send_response(reply.status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(reply.body.encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(script):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests, server.headers = script, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def unreliable(script):
    """Each new request first meets a 429, a time-out (past 0.3 seconds), a cut-off body and a cut-off reply."""
    seen = {}

    def troubled(request):
        troubles = [refusal(429, "slow down"), Raw(200, "{}", 0.5), Raw(200, '{"choices": [{"mess'), '{"reason": "I th']
        waiting = seen.setdefault(json.dumps(request["messages"][1:]), troubles)
        return waiting.pop(0) if waiting else script(request)

    return troubled


def shown(request):
    """What a judge or writer was given as data."""
    content = request["messages"][-1]["content"]
    text = content if isinstance(content, str) else content[-1]["text"]
    if not text.startswith("Task: "):
        return json.loads(text)
    parts = (line.removeprefix("The agent's ").split(": ", 1) for line in text.split("\n\n")[0].split("\n")[1:])
    return {"attempt": {name: json.loads(value) for name, value in parts}}


def keyword_judge(request):
    """Met if the attempt has the word GOOD, and partly if it has FAIR."""
    attempt = json.dumps(shown(request)["attempt"])
    return {
        "reason": "by keyword",
        "verdict": "met" if "GOOD" in attempt else "partly" if "FAIR" in attempt else "not met",
    }
