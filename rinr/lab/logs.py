"""Generate the lab's collaboration logs, in OpenAI message format: python -m rinr.lab.logs FILE [SEED]

People leave things out and correct themselves, and the assistant is sometimes wrong in each way that it can be.
"""

import json
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

from rinr.lab import tools

CONVERSATIONS = 1700

Turn = dict[str, Any]


@dataclass(frozen=True)
class Family:
    steps: tuple[Callable[..., object], ...]  # each step after the first takes the result before it
    values: tuple[str, ...]
    wordings: tuple[str, ...]
    vague: str  # leaves the last value out
    reply: str


FAMILIES = (
    Family(
        (tools.site,),
        ("enzyme",),
        (
            "What is the recognition site of {enzyme}?",
            "Which sequence does {enzyme} recognise?",
            "Give me the recognition sequence for {enzyme}.",
            "I'm designing primers and need the {enzyme} site.",
            "What motif does {enzyme} bind?",
            "Look up the target sequence of {enzyme}, please.",
        ),
        "What is the recognition site of the enzyme I ordered?",
        "The recognition sequence is {}.",
    ),
    Family(
        (tools.ends,),
        ("enzyme",),
        (
            "Does {enzyme} leave blunt or sticky ends?",
            "What kind of ends does {enzyme} make?",
            "Will a digest with {enzyme} give sticky ends or blunt ones?",
            "Is {enzyme} a blunt or a sticky cutter?",
            "Before I ligate: which type of ends do I get from {enzyme}?",
            "Tell me the ends that {enzyme} produces.",
        ),
        "Does our new enzyme leave blunt or sticky ends?",
        "It leaves {} ends.",
    ),
    Family(
        (tools.cuts,),
        ("enzyme", "plasmid"),
        (
            "How many times does {enzyme} cut {plasmid}?",
            "Count the {enzyme} cuts in {plasmid}.",
            "If I digest {plasmid} with {enzyme}, how many cuts do I get?",
            "How often is {plasmid} cleaved by {enzyme}?",
            "I need the number of {enzyme} cuts in {plasmid}.",
            "In how many places will {enzyme} cleave {plasmid}?",
        ),
        "How many times does {enzyme} cut my plasmid?",
        "The number of cuts is {}.",
    ),
    Family(
        (tools.gc,),
        ("plasmid",),
        (
            "What is the GC content of {plasmid}?",
            "How GC-rich is {plasmid}?",
            "Give me the percent GC for {plasmid}.",
            "What percentage of {plasmid} is G or C?",
            "My PCR keeps failing. Check the GC content of {plasmid}.",
            "Work out the GC percentage of {plasmid}, please.",
        ),
        "What is the GC content of my construct?",
        "Its GC content is {}%.",
    ),
    Family(
        (tools.cloned_with, tools.site),
        ("plasmid",),
        (
            "What is the recognition site of the enzyme that {plasmid} was cloned with?",
            "Which sequence flanks the insert in {plasmid}?",
            "Find the cloning enzyme of {plasmid} and give me its site.",
            "I want to cut the insert out of {plasmid}. Which site was it cloned into?",
            "What motif does the cloning enzyme for {plasmid} recognise?",
            "Which restriction site was used to clone {plasmid}?",
        ),
        "Which sequence flanks the insert in my construct?",
        "The insert was cloned at {}.",
    ),
)

PLOTS = {
    "plain": 58,
    "clarified": 9,
    "corrected": 9,
    "disputed": 5,
    "misreported": 7,
    "wrong value": 3,
    "wrong tool": 3,
    "from memory": 3,
    "correction ignored": 3,
}
CORRECTIONS = ("Sorry, I meant {new}, not {old}.", "Actually, use {new} instead of {old}.", "Oops: {new}, not {old}.")
DISPUTES = ("That doesn't look right. Please check again.", "Are you sure? My notes say otherwise.")
THANKS = ("Thanks!", "Great, thank you.", "Got it.")


class _Writer:
    def __init__(self, seed: int) -> None:
        self._draws = random.Random(seed)
        self._calls = 0
        self._stock = {"enzyme": list(tools.ENZYMES), "plasmid": tools.PLASMIDS}
        # Each family works through its own shuffle of the values, so few questions come twice.
        self._upcoming = {
            (family, name): cycle(self._draws.sample(self._stock[name], len(self._stock[name])))
            for family in FAMILIES
            for name in family.values
        }

    def conversation(self) -> list[Turn]:
        turns = [_said("system", "You help with the lab's cloning work.")]
        for _ in range(2 if self._draws.random() < 0.08 else 1):
            turns += self._episode(self._draws.choice(FAMILIES))
            if self._draws.random() < 0.3:
                turns += [_said("user", self._draws.choice(THANKS)), _said("assistant", "Glad to help.")]
        return turns

    def _episode(self, family: Family) -> Iterator[Turn]:
        (plot,) = self._draws.choices(list(PLOTS), list(PLOTS.values()))
        values = {name: next(self._upcoming[family, name]) for name in family.values}
        name, wording = family.values[-1], self._draws.choice(family.wordings)
        mistaken = {**values, name: self._draws.choice([v for v in self._stock[name] if v != values[name]])}

        if plot == "clarified":
            yield _said("user", family.vague.format(**values))
            yield _said("assistant", f"Which {name} do you mean?")
            yield _said("user", f"It is {values[name]}.")
        elif plot in ("corrected", "correction ignored"):
            yield _said("user", wording.format(**mistaken))
            yield from self._work(family, mistaken)
            yield _said("user", self._draws.choice(CORRECTIONS).format(new=values[name], old=mistaken[name]))
        else:
            yield _said("user", wording.format(**values))
        if plot == "disputed":
            yield from self._work(family, mistaken)
            yield _said("user", self._draws.choice(DISPUTES))

        wrong_answer = [*self._work(family, mistaken)][-1]
        if plot in ("wrong value", "correction ignored"):
            yield from self._work(family, mistaken)
        elif plot == "wrong tool":
            others = [other for other in FAMILIES if other != family and set(other.values) <= set(values)]
            yield from self._work(self._draws.choice(others), values)
        elif plot == "from memory":
            yield wrong_answer
        else:
            *steps, answer = self._work(family, values)
            yield from (*steps, wrong_answer if plot == "misreported" else answer)

    def _work(self, family: Family, values: dict[str, str]) -> Iterator[Turn]:
        arguments = {name: values[name] for name in family.values}
        for tool in family.steps:
            self._calls += 1
            result, call_id = str(tool(**arguments)), f"call_{self._calls}"
            function = {"name": tool.__name__, "arguments": json.dumps(arguments)}
            call = {"id": call_id, "type": "function", "function": function}
            yield {"role": "assistant", "content": None, "tool_calls": [call]}
            yield {"role": "tool", "tool_call_id": call_id, "content": result}
            arguments = {"enzyme": result}
        yield _said("assistant", family.reply.format(result))


def _said(role: str, text: str) -> Turn:
    return {"role": role, "content": text}


def write_logs(path: Path, seed: int = 0, conversations: int = CONVERSATIONS) -> None:
    writer = _Writer(seed)
    with path.open("x", encoding="utf-8") as file:
        file.writelines(json.dumps({"messages": writer.conversation()}) + "\n" for _ in range(conversations))


if __name__ == "__main__":
    write_logs(Path(sys.argv[1]), *map(int, sys.argv[2:3]))
