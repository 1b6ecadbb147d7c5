"""The simulated world: a policy whose skill is a number for each family, and a reflector whose edits move it at random.

An edit is a real one. It adds a tip to a family's skill, or to the instructions, and the policy reads its prompt.
"""

import math
import random
import re
from dataclasses import dataclass, field
from statistics import fmean

from harness_evolution.edits import AddSkill, ChangeInstructions, ChangeSkill
from harness_evolution.records import Citation, Proposal
from harness_search.contestants import Arena
from rinr_core.files import seed_from
from rinr_core.harness import Scope, Skill
from rinr_core.models.protocols import Reply
from rinr_core.records import Criterion, Task
from tasks_harbor.grounds import Grounds

FAMILIES = ("north", "east", "south", "west")
SIZES = {"train": 200, "dev": 90, "test": 400}
RUBRIC = (Criterion(name="answer", check="answer", settings={"expected": "right"}, outcome=True),)
TIP = re.compile(r"tip([a-j]+)")
LETTERS, DIGITS = str.maketrans("0123456789", "abcdefghij"), str.maketrans("abcdefghij", "0123456789")


@dataclass
class World:
    seed: int
    scoped_share: float = 0.8
    all_useless: bool = False
    ignores_seeds: bool = False  # then a prompt always gives the same outcome
    effects: list[float] = field(default_factory=list)  # of each tip
    id = "simulated"
    tokens = None

    def __post_init__(self):
        draws = random.Random(seed_from("world", self.seed))
        self.splits = {
            split: [
                (Task(id=f"{split} {n}", instruction=f"{family} {split} {n}", rubric=RUBRIC, family=family),)
                for n, family in zip(range(size), FAMILIES * size, strict=False)
            ]
            for split, size in SIZES.items()
        }
        self.difficulty = {task.request: draws.gauss(0.8, 1.5) for split in self.splits.values() for (task,) in split}

    def arena(self, temperature=1.0):
        return Arena(self, Grounds(), self.splits["train"], self.splits["dev"], self, self.seed, temperature)

    def chance(self, prompt, request):
        skill = 0.0
        for effect in (self.effects[n] for n in sorted(int(tip.translate(DIGITS)) for tip in TIP.findall(prompt))):
            skill += effect * (1 - skill / 4) if effect > 0 else effect
        return 1 / (1 + math.exp(self.difficulty[request] - skill))

    def true_gain(self, harness):
        """In points of the expected score on the test split."""
        prompts = {
            name: " ".join([harness.instructions, *(s.guidance for s in harness.skills_for(name))]) for name in FAMILIES
        }
        tasks = (task for (task,) in self.splits["test"])
        return 100 * fmean(self.chance(prompts[t.family], t.request) - self.chance("", t.request) for t in tasks)

    # The policy.

    def chat(self):
        return self

    async def reply(self, news, sampling, tools):
        prompt, request = news[0].text, news[-1].text
        draw = seed_from(self.seed, prompt, request, self.ignores_seeds or sampling.seed) / 2**31
        return Reply("Answer: right" if draw < self.chance(prompt, request) else "Answer: wrong", 2)

    # The reflector.

    async def propose(self, briefing):
        draws, harness = random.Random(briefing.seed), briefing.harness
        is_scoped = draws.random() < self.scoped_share
        sign = 0 if self.all_useless else draws.choices((0, -1, 1), (40, 35, 25))[0]
        tip = f"tip{str(len(self.effects)).translate(LETTERS)}"
        self.effects.append(sign * draws.uniform(0.3, 1.5) * (1 if is_scoped else 0.4))
        edit = ChangeInstructions(instructions=f"{harness.instructions} {tip}")
        if is_scoped:
            name = draws.choice(FAMILIES)
            guidance = next((skill.guidance for skill in harness.skills if skill.name == name), "")
            skill = Skill(name=name, description=name, scope=Scope(when=(name,)), guidance=f"{guidance} {tip}")
            edit = ChangeSkill(skill=skill) if guidance else AddSkill(skill=skill)
        return Proposal(
            edit=edit,
            reason="",
            predicted_gain=0.1,
            cited=tuple(Citation(task=seen.task) for seen in briefing.current[:2]),
        )
