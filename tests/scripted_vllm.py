"""A stand-in for a vLLM server on loopback. Its log-probabilities say which weights it sampled from."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BASE, BASE_LOGPROB, TWIN_LOGPROB = "org/base", -1.0, -99.0


def logprob_of(folder):
    marker = Path(folder) / "logprob"
    return BASE_LOGPROB if folder == BASE else float(marker.read_text()) if marker.exists() else TWIN_LOGPROB


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path = self.path.partition("?")[0]
        self.server.calls.append((path, body, self.headers.get("Authorization")))
        status, reply = self.server.replies.get(path) or self.server.answer(path, body, self.connection)
        with suppress(OSError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


class ScriptedVllm(ThreadingHTTPServer):
    request_queue_size = 2048
    root, context, max_rank, max_tokens = BASE, 100, 16, 100
    is_raw = ignores_adapters = is_hung = is_busy = False

    def __init__(self, port=0, **traits):
        super().__init__(("127.0.0.1", port), Handler)
        self.url, self.calls, self.replies = f"http://127.0.0.1:{self.server_port}", [], {}
        self.tokens = self.aborted = 0
        self.restart()
        vars(self).update(traits)

    def restart(self):
        self.adapters, self.logprob, self.version = {}, BASE_LOGPROB, "default"

    def asked(self, path):
        return [body for called, body, _ in self.calls if called == path]

    def answer(self, path, body, connection):
        match path:
            case "/v1/completions":
                return self.complete(body, connection)
            case "/v1/models":
                return 200, {"data": [{"id": self.root, "root": self.root, "max_model_len": self.context}]}
            case "/metrics":
                self.tokens += self.is_busy
                return 200, f'vllm:generation_tokens_total{{engine="0"}} {self.tokens}\nuptime {time.time()}'
            case "/v1/load_lora_adapter":
                if body["lora_name"] in self.adapters:
                    return 400, "has already been loaded"
                if (
                    rank := json.loads(Path(body["lora_path"], "adapter_config.json").read_text())["r"]
                ) > self.max_rank:
                    return 500, f"LoRA rank {rank} is greater than max_lora_rank {self.max_rank}."
                self.adapters[body["lora_name"]] = logprob_of(BASE if self.ignores_adapters else body["lora_path"])
            case "/v1/unload_lora_adapter" if not self.adapters.pop(body["lora_name"], None):
                return 404, "cannot be found"
            case "/sleep" | "/wake_up":
                print("asleep" if path == "/sleep" else "awake", flush=True)
            case "/weight_info":
                return 200, {"weight_version": self.version}
            case "/update_weight_version":
                self.version = body["new_version"]
            case "/collective_rpc" if body["method"] == "reload_weights":
                self.logprob = logprob_of(body["kwargs"]["weights_path"])
        return 200, {"success": True}

    def complete(self, body, connection):
        connection.settimeout(0.02)
        while self.is_hung or self.is_busy:
            with suppress(TimeoutError):
                if not connection.recv(1):
                    self.aborted += 1
                    return 499, ""
        connection.settimeout(None)
        if not (logprob := {self.root: self.logprob, **self.adapters}.get(body["model"])):
            return 404, "The model does not exist."
        count = min(body["max_tokens"], self.max_tokens)
        self.tokens += count
        logprobs = [0.0 if "allowed_token_ids" in body and not self.is_raw else logprob] * count
        choice = {"token_ids": [7] * count, "logprobs": {"token_logprobs": logprobs}, "finish_reason": "length"}
        return 200, {"choices": [choice]}


@contextmanager
def serving(port=0, **traits):
    with ScriptedVllm(port, **traits) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.is_hung = server.is_busy = False
            server.shutdown()


if __name__ == "__main__":  # in the place of vLLM's interpreter, with a child as vLLM has
    child = subprocess.Popen(["sleep", "600"])
    print(
        json.dumps({"pids": [os.getpid(), child.pid], "options": sys.argv, "variables": list(os.environ)}), flush=True
    )
    ScriptedVllm(int(sys.argv[-1])).serve_forever()
