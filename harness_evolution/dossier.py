"""A briefing as a model reads it: the part that fits, with short labels in place of tasks and examples."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from harness_evolution.asking import as_json
from harness_evolution.edits import AddSkill, ChangeContext, ChangeInstructions, ChangeSkill, Edit, title
from harness_evolution.records import Candidate
from harness_evolution.reflector import Briefing, Observation
from rinr_core.agent.history import shortened
from rinr_core.harness import Example
from rinr_core.records import Message
from rinr_core.rotation import in_turn

FAILURES, SUCCESSES, DEMONSTRATIONS, SKILLS, OTHER_SKILLS, EDITS, FINDINGS = 5, 3, 4, 3, 40, 12, 8
LONGEST_TEXT, SHORTEST_TEXT, MOST_TURNS = 1600, 100, 9
LONGEST_REWRITTEN = 5000  # characters that a reply has room to say again


@dataclass
class Dossier:
    shown: dict[str, Any] = field(default_factory=dict)
    tasks: dict[str, Observation] = field(default_factory=dict)  # by label
    examples: dict[str, Example] = field(default_factory=dict)  # by label: all that a skill may show
    whole: dict[str, int] = field(default_factory=dict)  # the length of each skill that is uncut, and can be rewritten


def dossier_of(briefing: Briefing, max_chars: int) -> Dossier:
    """Texts are cut shorter, and then fewer are shown, until it fits."""
    chars, share = LONGEST_TEXT, 1.0
    while len(as_json((dossier := _dossier(briefing, chars, share)).shown)) > max_chars and share > 0.1:
        chars, share = max(chars // 2, SHORTEST_TEXT), share * (0.7 if chars <= 4 * SHORTEST_TEXT else 1)
    return dossier


def _dossier(briefing: Briefing, chars: int, share: float) -> Dossier:
    dossier, harness, draws = Dossier(), briefing.harness, random.Random(briefing.seed)

    def some(most: int, *sources: Iterable[Any]) -> list[Any]:
        """From the first source as far as it goes."""
        mixed = [item for source in map(list, sources) for item in draws.sample(source, len(source))]
        return list({id(item): item for item in mixed}.values())[: round(most * share) or 1]

    def turns(messages: Sequence[Message]) -> list[dict[str, str]]:
        kept = messages if len(messages) <= MOST_TURNS else [*messages[:4], *messages[4 - MOST_TURNS :]]
        return [{message.role: shortened(message.text, chars)} for message in kept]

    def example(turns_of_it: Example) -> dict[str, Any]:
        dossier.examples[label := f"E{len(dossier.examples) + 1}"] = turns_of_it
        return {"id": label, "turns": turns(turns_of_it)}

    def trial(seen: Observation) -> dict[str, Any]:
        dossier.tasks[label := f"T{len(dossier.tasks) + 1}"] = seen
        if seen.example:
            dossier.examples[label] = seen.example
        ending = {} if seen.stop == "answered" else {"ran out of": seen.stop}
        messages = (Message(role="user", text=seen.request), *seen.turns)
        return {"id": label, "turns": turns(messages), **ending, "passed": seen.passed, "scores": seen.scores}

    failed, passed = ([s for s in briefing.focus if s.passed is side] for side in (False, True))
    chosen = some(FAILURES, failed) + some(SUCCESSES, passed, (s for s in briefing.current if s.passed))
    chosen += [seen for seen in briefing.current if seen not in chosen][: max(2 - len(chosen), 0)]
    kinds, used = (
        {briefing.kind(seen.scores) for seen in briefing.focus},
        {name for seen in chosen for name in seen.skills},
    )
    skills = some(SKILLS, (skill for skill in harness.skills if skill.name in used))
    guidance_chars = min(4 * chars, LONGEST_REWRITTEN)
    dossier.whole = {skill.name: len(skill.guidance) for skill in skills if len(skill.guidance) <= guidance_chars}
    in_focus = {seen.task for seen in briefing.focus}
    heard = sorted(briefing.feedback, key=lambda feedback: feedback.task in in_focus)[::-1]  # and the latest first
    findings = in_turn([{"user": f.source, **finding.model_dump()} for finding in f.findings] for f in heard)

    dossier.shown = {
        "tools": [shortened(tool, chars) for tool in briefing.tools],
        "instructions": shortened(harness.instructions, LONGEST_REWRITTEN),
        "context": harness.context.model_dump(exclude_none=True),
        "skills": [
            {
                "name": skill.name,
                "description": skill.description,
                "keywords": skill.scope.when,
                "guidance": shortened(skill.guidance, guidance_chars),
                "examples": list(map(example, skill.examples)),
            }
            for skill in skills
        ],
        "other skills": [skill.name for skill in harness.skills if skill not in skills][:OTHER_SKILLS],
        "demonstrations": [
            example(shown.example)
            for shown in some(
                DEMONSTRATIONS, (d for d in briefing.demonstrations if briefing.kind(d.criteria) in kinds)
            )
        ],
        "earlier edits": [_edit(candidate, chars) for candidate in briefing.history[-round(EDITS * share) :]],
        "your predictions": track_record(briefing.history),
        "feedback": list(findings)[: round(FINDINGS * share)],
        "trials": list(map(trial, chosen)),
    }
    if briefing.refused:
        proposal, problem = briefing.refused
        dossier.shown["refused"] = {"edit": title(proposal.edit), "text": _gist(proposal.edit), "because": problem}
    dossier.shown = {name: part for name, part in dossier.shown.items() if part}
    return dossier


def track_record(history: Iterable[Candidate]) -> dict[str, float] | None:
    scored = [
        (candidate.proposal.predicted_gain, candidate.evidence.gain)
        for candidate in history
        if candidate.proposal.predicted_gain is not None and candidate.evidence.gain is not None
    ]
    if not scored:
        return None
    return {
        "edits": len(scored),
        "mean predicted gain": round(fmean(predicted for predicted, _ in scored), 2),
        "mean measured gain": round(fmean(measured for _, measured in scored), 2),
        "mean error": round(fmean(abs(predicted - measured) for predicted, measured in scored), 2),
    }


def _edit(candidate: Candidate, chars: int) -> dict[str, Any]:
    proposal, evidence = candidate.proposal, candidate.evidence
    told = {
        "edit": title(proposal.edit),
        "text": shortened(_gist(proposal.edit), chars // 2),
        "verdict": evidence.verdict,
        "because": evidence.problem,
        "predicted gain": proposal.predicted_gain,
        "measured gain": None if evidence.gain is None else round(evidence.gain, 2),
    }
    return {name: value for name, value in told.items() if value not in (None, "")}


def _gist(edit: Edit) -> str:
    if isinstance(edit, AddSkill | ChangeSkill):
        return f"{edit.skill.guidance} ({len(edit.skill.examples)} examples)".strip()
    if isinstance(edit, ChangeContext):
        return edit.context.model_dump_json()
    return edit.instructions if isinstance(edit, ChangeInstructions) else ""
