"""The reflector that needs no LLM. It writes skills of worked examples, aimed at where the failures are.

Requests are of one kind if their criteria have the same names. That only sorts the train evidence: a skill's scope
is words, which a live request has too.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from harness_evolution.edits import (
    MAX_EXAMPLES,
    MAX_SKILL_CHARS,
    AddSkill,
    ChangeInstructions,
    ChangeSkill,
    DeleteSkill,
    skill_name,
)
from harness_evolution.reflector import Briefing, Observation, Proposal
from harness_evolution.scopes import learn_scope
from rinr_core.harness import Example, Skill
from rinr_core.records import Message
from rinr_core.rotation import in_turn

Kind = tuple[str, ...]

USUAL_EXAMPLES = (3, 4)
BE_BRIEF = "Be brief, and give no explanation."


class EmbeddedReflector:
    def propose(self, briefing: Briefing) -> Proposal | None:
        tried = [edit for edit, _ in briefing.history]
        return next((proposal for proposal in _proposals(briefing) if proposal.edit not in tried), None)


def _proposals(briefing: Briefing) -> Iterator[Proposal]:
    """The most promising first."""
    failures = Counter(tuple(seen.scores) for seen in briefing.current if not seen.passed)
    edits = Counter(skill_name(edit) for edit, _ in briefing.history)
    # Examples are what usually helps, so other kinds of edit wait until some have been turned down.
    stuck = sum(evidence.verdict != "accepted" for _, evidence in briefing.history) >= 2

    for skill in briefing.harness.skills:
        used = [seen for seen in briefing.current if skill.name in seen.skills]
        if stuck and len(used) >= 8 and not any(seen.passed for seen in used):
            reason = f"All {len(used)} train trials with this skill failed."
            yield Proposal(edit=DeleteSkill(name=skill.name), reason=reason)

    unfinished = sum(not seen.finished for seen in briefing.current)
    brevity = Proposal(
        edit=ChangeInstructions(instructions=f"{briefing.harness.instructions} {BE_BRIEF}"),
        reason=f"{unfinished} of {len(briefing.current)} train trials ran out of tokens or turns.",
    )
    rambles = unfinished > failures.total() / 2 and BE_BRIEF not in briefing.harness.instructions and not edits[None]
    if rambles and stuck:
        yield brevity
    # Attention moves on from a kind with each edit that it gets.
    for kind in sorted(failures, key=lambda kind: -failures[kind] / (1 + edits[_name(kind)])):
        if proposal := _teach(kind, failures[kind], briefing):
            yield proposal
    if rambles:
        yield brevity


def _teach(kind: Kind, failures: int, briefing: Briefing) -> Proposal | None:
    observed = [*briefing.current, *briefing.earlier]
    shown = [demonstration.example for demonstration in briefing.demonstrations if demonstration.criteria == kind]
    own = [_as_example(seen) for seen in observed if tuple(seen.scores) == kind and _is_exemplary(seen)]
    if not (examples := _choose(list({e[0].text: e for e in own + shown}.values()), random.Random(briefing.seed))):
        return None

    kinds = {seen.request: tuple(seen.scores) for seen in observed}
    kinds |= {demonstration.example[0].text: demonstration.criteria for demonstration in briefing.demonstrations}
    scope = learn_scope(*([request for request in kinds if (kinds[request] == kind) is side] for side in (True, False)))
    audience = f"requests that mention {' or '.join(scope.when)}" if scope.when else "any request"
    skill = Skill(
        name=_name(kind), description=f"Worked examples for {audience}."[:1024], scope=scope, examples=examples
    )

    trials = sum(tuple(seen.scores) == kind for seen in briefing.current)
    from_policy = sum(example not in shown for example in examples)
    reason = (
        f"{failures} of {trials} train trials of this kind failed. The skill shows {len(examples) - from_policy} "
        f"demonstrations and {from_policy} of the policy's own successes."
    )
    if present := next((other for other in briefing.harness.skills if other.name == skill.name), None):
        return Proposal(edit=ChangeSkill(skill=skill.model_copy(update={"guidance": present.guidance})), reason=reason)
    return Proposal(edit=AddSkill(skill=skill), reason=reason)


def _choose(pool: list[Example], draws: random.Random) -> tuple[Example, ...]:
    """The answers differ, or the model would copy the one answer. Choice and order both matter, so both vary."""
    by_answer = defaultdict(list)
    for example in draws.sample(pool, len(pool)):
        by_answer[example[-1].text].append(example)
    count = draws.choice(USUAL_EXAMPLES)
    if len(by_answer) <= len(pool) / 2:  # the answers are classes, and each should be seen
        count = min(max(count, len(by_answer)), MAX_EXAMPLES)
    chosen: list[Example] = []
    room = MAX_SKILL_CHARS
    for example in in_turn(by_answer.values()):
        if len(chosen) < count and (size := sum(len(turn.text) for turn in example)) <= room:
            chosen.append(example)
            room -= size
    return tuple(draws.sample(chosen, len(chosen)))


def _is_exemplary(seen: Observation) -> bool:
    stumbled = any(turn.role == "tool" and turn.text.startswith("Error:") for turn in seen.turns)
    return min(seen.scores.values()) == 1 and not stumbled


def _as_example(seen: Observation) -> Example:
    return (Message(role="user", text=seen.request), *seen.turns)


def _name(kind: Sequence[str]) -> str:
    words = re.findall(r"[a-z0-9]+", " ".join(name.partition(":")[2] for name in kind).lower())
    return "-".join(words)[:64].rstrip("-") or "worked-examples"
