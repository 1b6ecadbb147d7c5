"""The reflector that needs no LLM. It writes skills of worked examples, aimed at where the failures are.

Requests are of one kind if their criteria have the same names. That only sorts the train evidence: a skill's scope
is words and their meaning, which a live request has too.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from harness_evolution.bounds import MAX_EXAMPLES, MAX_SKILL_CHARS
from harness_evolution.edits import AddSkill, ChangeInstructions, ChangeSkill, DeleteSkill, Edit
from harness_evolution.records import Citation, Proposal
from harness_evolution.reflector import Briefing, Criteria, Observation
from harness_evolution.scopes import learn_scope
from rinr_core.files import seed_from
from rinr_core.harness import Example, Skill
from rinr_core.rotation import in_turn
from rinr_core.skill_files import slug

USUAL_EXAMPLES = (3, 4)
DRAWS = 3  # of a skill's examples, in case the first are refused
CITED = 3
BE_BRIEF = "Be brief, and give no explanation."


class EmbeddedReflector:
    async def propose(self, briefing: Briefing) -> Proposal | None:
        refused = briefing.refused and briefing.refused[0].edit
        wanted = (p for p in _proposals(briefing) if p.edit.kind in briefing.kinds and p.edit != refused)
        return next((p for p in wanted if len(p.cited) > 1 and not briefing.objection(p.edit)), None)


def _proposals(briefing: Briefing) -> Iterator[Proposal]:
    """The most promising first."""
    failed = [seen for seen in briefing.current if not seen.passed]
    # Examples are what usually helps, so other kinds of edit wait until some have been turned down.
    stuck = sum(c.evidence.verdict in ("screened out", "no gain") for c in briefing.history) >= 2

    for skill in briefing.harness.skills:
        used = [seen for seen in briefing.current if skill.name in seen.skills]
        if stuck and len(used) >= 8 and not any(seen.passed for seen in used):
            reason = f"All {len(used)} train trials with this skill failed."
            yield _proposal(DeleteSkill(name=skill.name), reason, used, briefing)

    unfinished = [seen for seen in briefing.current if seen.stop != "answered"]
    brevity = _proposal(
        ChangeInstructions(instructions=f"{briefing.harness.instructions} {BE_BRIEF}"),
        f"{len(unfinished)} of {len(briefing.current)} train trials ran out of tokens or turns.",
        unfinished,
        briefing,
    )
    tried = any(isinstance(c.proposal.edit, ChangeInstructions) for c in briefing.history)
    rambles = len(unfinished) > len(failed) / 2 and BE_BRIEF not in briefing.harness.instructions and not tried
    if rambles and stuck:
        yield brevity
    in_focus, failures = (
        Counter(briefing.kind(s.scores) for s in some if not s.passed) for some in (briefing.focus, failed)
    )
    for kind in sorted(failures, key=lambda kind: (-in_focus[kind], -failures[kind])):
        yield from _lessons(kind, briefing)
    if rambles:
        yield brevity


def _lessons(kind: Criteria, briefing: Briefing) -> Iterator[Proposal]:
    observed = [*briefing.current, *briefing.earlier]
    shown = [
        demonstration.example
        for demonstration in briefing.demonstrations
        if briefing.kind(demonstration.criteria) == kind
    ]
    own = [seen.example for seen in observed if briefing.kind(seen.scores) == kind and seen.example]
    if not (pool := list({example[0].text: example for example in own + shown}.values())):
        return

    kinds = {**briefing.requests, **{seen.request: briefing.kind(seen.scores) for seen in observed}}
    kinds |= {demonstration.example[0].text: demonstration.criteria for demonstration in briefing.demonstrations}
    wanted, unwanted = (
        [request for request in kinds if (briefing.kind(kinds[request]) == kind) is side] for side in (True, False)
    )
    words = learn_scope(wanted, unwanted)
    audience = f"requests that mention {' or '.join(words.when)}" if words.when else "any request"
    described = {"description": f"Worked examples for {audience}."[:1024], "scope": words}
    present = next((skill for skill in briefing.harness.skills if skill.name == _name(kind)), None)
    trials = [seen for seen in briefing.current if briefing.kind(seen.scores) == kind]
    for draw in range(DRAWS):
        if not (examples := _choose(pool, random.Random(seed_from(briefing.seed, draw)))):
            return
        from_policy = sum(example not in shown for example in examples)
        reason = (
            f"{sum(not seen.passed for seen in trials)} of {len(trials)} train trials of this kind failed. The skill "
            f"shows {len(examples) - from_policy} demonstrations and {from_policy} of the policy's own successes."
        )
        skill = Skill.model_validate({**dict(present or {"name": _name(kind)}), **described, "examples": examples})
        if briefing.by_meaning and words.when:
            skill = skill.model_copy(update={"scope": learn_scope(wanted, unwanted, topic=skill.topic)})
        yield _proposal((ChangeSkill if present else AddSkill)(skill=skill), reason, trials, briefing)


def _proposal(edit: Edit, reason: str, trials: Sequence[Observation], briefing: Briefing) -> Proposal:
    """It expects to win back half of the reward that these trials lost."""
    worst_first = [*sorted(trials, key=lambda seen: seen.reward), *briefing.current]
    cited = {seen.task: Citation(task=seen.task, shows=f"reward {seen.reward:.2f}") for seen in worst_first}
    lost = sum(1 - seen.reward for seen in trials) / max(len(trials), 1)
    return Proposal(edit=edit, reason=reason, cited=tuple(cited.values())[:CITED], predicted_gain=round(lost / 2, 2))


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
        if len(chosen) < count and (size := sum(len(turn.text) + 1 for turn in example)) <= room:
            chosen.append(example)
            room -= size
    return tuple(draws.sample(chosen, len(chosen)))


def _name(kind: Criteria) -> str:
    return slug(" ".join(name.partition(":")[2] for name in kind)) or "worked-examples"
