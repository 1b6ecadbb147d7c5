"""Figures and verdicts in words, the same on the terminal and in the report."""

from collections.abc import Mapping
from typing import Any

from harness_evolution.acceptance import Evidence
from harness_evolution.edits import Edit, skill_name
from rinr.pass_at import Estimate, PassAt, Sampled
from rinr.scores import Score
from rinr.summary import Summary
from rinr.versions import Stage
from rl.curriculum.records import Overview

SUPERVISED = {"warm start": "supervised warm-start", "rejection sampling": "rejection-sampling"}


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def interval(score: Score | Estimate) -> str:
    return f"{100 * score.low:.1f} to {100 * score.high:.1f}"


def p_value(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


def counts(numbers: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in numbers.items())


def edit_title(edit: Edit) -> str:
    return f"{edit.kind} {skill_name(edit) or ''}".strip()


def evidence_text(evidence: Evidence) -> str:
    if evidence.problem:
        return evidence.problem
    parts = [f"{evidence.pairs} of {evidence.in_scope} dev groups in scope"]
    if evidence.parent is not None:
        parts[0] = f"reward {evidence.parent:.2f} → {evidence.candidate:.2f} on {parts[0]}"
    if evidence.e_value is not None:
        parts.append(f"e-value {evidence.e_value:.3g}")
    if evidence.pairs_needed:
        parts.append(f"about {evidence.pairs_needed:,} groups would decide")
    if evidence.regression_pairs:
        parts.append(f"{evidence.regression_pairs} solved groups run again")
    return "; ".join(parts)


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


def what_changed(summary: Summary) -> list[str]:
    stages = [stage for cycle in summary.cycles for stage in cycle.stages]
    proposed = sum(len(cycle.edits) for cycle in summary.cycles)
    edits = sum(
        step.accepted
        for cycle in summary.cycles
        if any(stage.name == "harness" and stage.kept for stage in cycle.stages)
        for step in cycle.edits
    )
    kept = [
        f"{stage.trained.updates} {SUPERVISED.get(stage.name, 'GRPO')} updates"
        for stage in stages
        if stage.kept and stage.trained
    ]
    lines = [
        f"Harness: {edits} of {proposed} proposed edits kept." if proposed else "Harness: unchanged.",
        f"Model: {', then '.join(kept) or 'unchanged'}.",
    ]
    lines += [
        f"Cycle {stage.cycle}, {stage_title(stage.name)}: {stage.trained.alarm.kind}. {stage.trained.alarm.why}"
        for stage in stages
        if stage.trained and stage.trained.alarm
    ]
    if summary.budget_spent:
        lines.append(f"Learning ended early, to stay within {summary.budget_spent}.")
    if summary.spent.ungraded:
        lines.append(f"{summary.spent.ungraded} trials met a fault and were left out of every figure.")
    return lines
