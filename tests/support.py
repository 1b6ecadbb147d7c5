"""Scripted policies and tasks for the tests."""

import json
import random
from dataclasses import dataclass, field

from rinr_core.models.protocols import Completion, Reply
from rinr_core.records import Message, Task
from rubrics.construction import build_rubric

WORDS = {"animal": ["cat", "dog", "owl", "fox"], "plant": ["oak", "fern", "moss", "rose"]}


def word_rows(count=200):
    draws = random.Random(0)
    labels = [draws.choice(list(WORDS)) for _ in range(count)]
    return [{"text": f"item {i} {draws.choice(WORDS[label])}", "label": label} for i, label in enumerate(labels)]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def make_task(instruction, reference="yes", **fields):
    solution = (Message(role="assistant", text=f"Answer: {reference}"),)
    defaults = {"id": instruction, "rubric": build_rubric(reference), "solution": solution, "basis": "given"}
    return Task(instruction=instruction, reference=reference, **{**defaults, **fields})


@dataclass
class Scripted:
    """A policy whose reply is a function of the conversation so far and the sampling settings."""

    script: object
    id: str = "scripted"
    seen: list = field(default_factory=list)

    def chat(self):
        return ScriptedChat(self)


class Recital:
    """A sampler that gives these ids, a turn at a time."""

    def __init__(self, *turns):
        self.turns, self.prompts = list(turns), []

    async def sample(self, prompt, sampling, stop_ids):
        self.prompts.append(list(prompt))
        ids = self.turns.pop(0)[: sampling.max_tokens]
        return Completion(ids, [-1.0] * len(ids))


class ScriptedChat:
    tokens = None

    def __init__(self, policy):
        self.policy, self.messages = policy, []

    def start_over(self):
        self.messages = []

    async def reply(self, news, sampling, tools):
        self.messages += news
        self.policy.seen.append(list(self.messages))
        reply = self.policy.script(self.messages, sampling)
        reply = reply if isinstance(reply, Reply) else Reply(reply, len(reply.split()))
        self.messages.append(Message(role="assistant", text=reply.text))
        return reply
