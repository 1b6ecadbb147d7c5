"""The learning curves, as points with x and y between 0 and 1. The template draws them."""

from dataclasses import dataclass, field

from rinr.summary import Summary
from rinr.wording import percent, stage_title


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    title: str
    span: tuple[float, float] | None = None


@dataclass
class Chart:
    lines: dict[str, list[Point]] = field(default_factory=dict)
    rejected: list[Point] = field(default_factory=list)
    ticks: list[tuple[float, str]] = field(default_factory=list)
    dividers: list[float] = field(default_factory=list)


def gate_chart(summary: Summary) -> Chart:
    """The kept agent after each stage, and the candidates that the gate turned away."""
    stages = [stage for cycle in summary.cycles for stage in cycle.stages]
    step, score = 1 / (len(stages) + 1), summary.start_gate
    if not score:
        return Chart(lines={}, ticks=[])
    points = [Point(step / 2, score.passed, f"start: {percent(score.passed)}", (score.low, score.high))]
    chart = Chart(lines={"kept": points}, ticks=[(step / 2, "start")])
    for at, stage in enumerate(stages, 1):
        x, title = (at + 0.5) * step, f"cycle {stage.cycle}, {stage_title(stage.name)}"
        if stage.gate and stage.kept:
            score = stage.gate.after
        elif stage.gate:
            chart.rejected.append(Point(x, stage.gate.after.passed, f"{title}: {percent(stage.gate.after.passed)}"))
        points.append(Point(x, score.passed, f"{title}: {percent(score.passed)}", (score.low, score.high)))
        chart.ticks.append((x, stage_title(stage.name).split()[0]))
        if at == 1 or stages[at - 2].cycle != stage.cycle:
            chart.dividers.append(at * step)
    return chart


def training_chart(summary: Summary) -> Chart:
    updates = [update for cycle in summary.cycles for update in cycle.updates]
    chart = Chart(lines={"reward": [], "pass": [], "signal": []})
    for at, update in enumerate(updates):
        x = (at + 0.5) / len(updates)
        for name, y in zip(chart.lines, (update.reward, update.passed, update.mixed / update.groups), strict=True):
            if y is not None:
                chart.lines[name].append(Point(x, y, f"cycle {update.cycle}, update {update.number}: {name} {y:.2f}"))
        if at and update.number == 1:
            chart.dividers.append(at / len(updates))
        if (at + 1) % (5 * (len(updates) // 40 + 1)) == 0:
            chart.ticks.append((x, str(at + 1)))
    return chart
