"""Figures and verdicts in words, the same on the terminal and in the report."""

from collections.abc import Mapping
from typing import Any

from harness_evolution.dossier import track_record
from harness_evolution.edits import title
from harness_evolution.records import Candidate, Ending, Evidence, Worth
from rinr.pass_at import Estimate, PassAt, Sampled
from rinr.scores import Score
from rinr.summary import Summary
from rinr.versions import Stage
from rl.curriculum.records import Overview

ENDINGS: dict[Ending, str] = {
    "steps": "it has taken all its steps",
    "plateau": "it has reached a plateau",
    "nothing to try": "the reflector has nothing more to try",
    "budget": "the budget is spent",
}
SUPERVISED = {"warm start": "supervised warm-start", "rejection sampling": "rejection-sampling"}


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def interval(score: Score | Estimate) -> str:
    return f"{100 * score.low:.1f} to {100 * score.high:.1f}"


def p_value(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


def counts(numbers: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in numbers.items())


def edit_title(candidate: Candidate) -> str:
    return f"#{candidate.number} {title(candidate.proposal.edit)}"


def worth_text(worth: Worth) -> str:
    if not worth.groups:
        return f"{worth.skill}: no dev task gets it"
    figures = f"{worth.gain:+.2f} reward ({worth.low:+.2f} to {worth.high:+.2f}) on {worth.groups} dev groups"
    return f"{worth.skill}: {figures}, for {worth.tokens:,} tokens{'; retired' * worth.retired}"


def reflector_lines(summary: Summary) -> list[str]:
    edits = [edit for cycle in summary.cycles for edit in cycle.edits if edit.is_proposed]
    if not edits:
        return []
    valid = [edit for edit in edits if edit.evidence.verdict != "invalid"]
    repaired = sum(bool(edit.repaired) for edit in valid)
    lines = [
        f"{len(valid)} of {len(edits)} proposed edits were valid{f', {repaired} after a repair' * bool(repaired)}."
    ]
    if record := track_record(edits):
        predicted, measured = record["mean predicted gain"], record["mean measured gain"]
        lines.append(f"The reflector predicted a mean gain of {predicted:+.2f}, and {measured:+.2f} was measured.")
    return lines


def evidence_text(evidence: Evidence) -> str:
    if evidence.problem:
        return evidence.problem
    parts = [] if evidence.screen_gain is None else [f"{evidence.screen_gain:+.2f} on {evidence.screened} train tasks"]
    if evidence.parent is not None:
        parts.append(f"reward {evidence.parent:.2f} → {evidence.candidate:.2f} in {evidence.pairs} dev pairs")
    elif evidence.pairs_needed:
        parts.append("no dev task is in its scope")
    if evidence.e_value is not None:
        parts.append(f"e-value {evidence.e_value:.3g}")
    if evidence.pairs_needed:
        parts.append(f"about {evidence.pairs_needed:,} groups would decide")
    if evidence.regression_pairs:
        parts.append(f"{evidence.regression_pairs} solved groups run again")
    return "; ".join(parts) or "not run"


def stage_title(name: str) -> str:
    return name.replace("grpo", "GRPO")


def gate_verdict(stage: Stage) -> str:
    if not stage.gate:
        return "no change"
    if stage.kept:
        return "kept"
    return f"{'lower reward' if stage.gate.fixed == stage.gate.broken else 'worse'}, so not kept"


def curriculum_lines(plan: Overview) -> list[str]:
    lines = [f"{sum(plan.probed.values()):,} tasks measured: {counts(plan.probed)}"] if plan.probed else []
    if plan.unused:
        return [*lines, f"all train tasks are drawn alike, as {plan.unused}"]
    if plan.variants:
        lines.append(f"{sum(plan.variants.values()):,} variants made: {counts(plan.variants)}")
    lines += [f"{count:,} drafts of variants left out: {reason}" for reason, count in plan.dropped.items()]
    return [*lines, f"{plan.distinct:,} tasks drawn for {plan.groups:,} groups; {plan.retired:,} retired as routine"]


def pass_at_text(figure: PassAt, compared: bool) -> str:
    after = f"{percent(figure.after.passed)} on {figure.n} tasks (95% interval {interval(figure.after)})"
    change = f"{percent(figure.before.passed)} → {after}, {p_value(figure.p_value)}"
    return f"pass@{figure.k}: {change if compared else after}"


def sampling_note(sampled: Sampled, by_rubric: bool) -> str:
    note = f"pass@k is from {sampled.samples} samples of each task, at temperature {sampled.temperature:g}."
    return note + " A task with no reference counts by its best rubric score in k." * by_rubric


def cost(summary: Summary) -> str:
    return f"It cost {summary.spent.money:,.4f} at your prices."


def what_changed(summary: Summary) -> list[str]:
    stages = [stage for cycle in summary.cycles for stage in cycle.stages]
    proposed = sum(edit.is_proposed for cycle in summary.cycles for edit in cycle.edits)
    retired = sum(
        edit.evidence.verdict == "retired"
        for cycle in summary.cycles
        if any(stage.name == "retiring skills" and stage.kept for stage in cycle.stages)
        for edit in cycle.edits
    )
    edits = sum(
        edit.evidence.verdict == "accepted"
        for cycle in summary.cycles
        if any(stage.name == "harness" and stage.kept for stage in cycle.stages)
        for edit in cycle.edits
    )
    kept = [
        f"{stage.trained.updates} {SUPERVISED.get(stage.name, 'GRPO')} updates"
        for stage in stages
        if stage.kept and stage.trained
    ]
    changes = [f"{edits} of {proposed} proposed edits kept"] * bool(proposed) + [f"{retired} skills retired"] * bool(
        retired
    )
    lines = [
        f"Harness: {', '.join(changes) or 'unchanged'}.",
        f"Model: {', then '.join(kept) or 'unchanged'}.",
    ]
    lines += [
        f"Cycle {stage.cycle}, {stage_title(stage.name)}: {stage.trained.alarm.kind}. {stage.trained.alarm.why}"
        for stage in stages
        if stage.trained and stage.trained.alarm
    ]
    if summary.budget_spent:
        lines.append(f"Learning ended early, to stay within {summary.budget_spent}.")
    if summary.spent.money:
        lines.append(cost(summary))
    if summary.spent.ungraded:
        lines.append(f"{summary.spent.ungraded} trials met a fault and were left out of every figure.")
    return lines
