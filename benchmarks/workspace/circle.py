"""Chat, tasks, a cycle, the gate and a canary, on the real small model, while a generated researcher keeps asking."""

import random
import sys
import time
from statistics import fmean

from openai import OpenAI

from rinr.lab import tools
from rinr.lab.logs import FAMILIES
from rinr_core.harness import Harness
from rinr_core.harness_files import save_harness
from workspace.commands import TOKEN, rinr, served

CONVERSATIONS, PAUSE_SECONDS = 30, 15
# Two steps teach two of the lab's five kinds of request, and leave the others to be learnt.
FIRST_RUN = ("seed=101", "evolve.steps=2", "evolve.attribution=0", "splits.test=0.04")
SERVING = ("evolve.steps=3", "train.updates=4", f"serve.learn_after={CONVERSATIONS}", "serve.canary=0.5")


class Researcher:
    """Asks the lab's questions, and corrects each wrong answer."""

    def __init__(self, address, seed=0):
        self._client, self._draws = OpenAI(base_url=f"{address}/v1", api_key=TOKEN, max_retries=0), random.Random(seed)
        self.asked = []  # the version, whether it was right, and the seconds; a request that fails raises

    def read(self, path):
        return self._client.get(f"../api/{path}", cast_to=object)

    def ask(self):
        family, stock = self._draws.choice(FAMILIES), {"enzyme": list(tools.ENZYMES), "plasmid": tools.PLASMIDS}
        arguments = {name: self._draws.choice(stock[name]) for name in family.values}
        messages = [{"role": "user", "content": self._draws.choice(family.wordings).format(**arguments)}]
        for tool in family.steps:
            arguments = {"enzyme": (right := str(tool(**arguments)))}
        started = time.monotonic()
        reply = self._client.chat.completions.create(model="rinr", messages=messages, max_tokens=24)
        is_right = reply.choices[0].message.content.strip() == f"Answer: {right}"
        self.asked.append((reply.model, is_right, time.monotonic() - started))
        opinion = {"rating": 1} if is_right else {"correction": right}
        self._client.patch(f"../api/conversations/{reply.id.split('-')[1]}/turns/1", body=opinion, cast_to=object)


def measure(folder):
    rinr("evolve", f"--out={(run := folder / 'lab')}", *(f"--set={setting}" for setting in FIRST_RUN))
    with served(run, "--learn", *(f"--set={setting}" for setting in SERVING)) as address:
        researcher = Researcher(address)
        for _ in range(CONVERSATIONS):
            researcher.ask()
        started = time.monotonic()
        while not (cycles := researcher.read("cycles")) or cycles[0]["state"] == "running":
            print(cycles and cycles[0]["news"], file=sys.stderr)
            researcher.ask()
            time.sleep(PAUSE_SECONDS)
        took, meanwhile = time.monotonic() - started, [seconds for *_, seconds in researcher.asked[CONVERSATIONS:]]
        assert len(researcher.read("versions")) == 2, cycles[0]["news"]
    with served(run, "--set=serve.canary=0.5") as address:  # without --learn, or the next cycle would start
        later = Researcher(address, seed=1)
        while (new := later.read("versions")[1])["standing"] == "canary":
            later.ask()
        save_harness(Harness(), folder / "bare")
        is_refused = rinr("offer", run, f"--harness={folder / 'bare'}", check=False) == 1
        worse = later.read("versions")[2]["gate"]["overall"]
    asked = researcher.asked + later.asked
    return {
        "circle_requests_answered": len(asked),
        "circle_tasks": sum(map(len, cycles[0]["tasks"].values())),
        "circle_cycle_s": took,
        "circle_answer_s": fmean(seconds for *_, seconds in asked[1:CONVERSATIONS]),
        "circle_answer_while_learning_s": fmean(meanwhile),
        "circle_slowest_answer_while_learning_s": max(meanwhile),
        **{f"circle_gate_{side}": new["gate"]["overall"][side]["passed"] for side in ("before", "after")},
        "circle_new_weights": int(bool(new["weights"])),
        "circle_went_live": int(new["standing"] == "live"),
        **{
            f"circle_right_{name}": fmean(r for v, r, _ in asked if v == name)
            for name in sorted({v for v, *_ in asked})
        },
        "circle_worse_gate": worse["after"]["passed"],
        "circle_worse_refused": int(is_refused),
    }
