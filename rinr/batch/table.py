"""The jobs side by side, and their means over seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, Literal

from rinr.batch.folder import BatchFolder
from rinr.batch.grid import Job, as_text
from rinr.summary import Summary
from rinr_core.schema import Record, parse
from rinr_core.store import RunStore, read_versioned, write_versioned
from tasks_harbor.review import write_sheet

Status = Literal["finished", "reused", "failed"]
AVERAGED = ("before", "after", "gain", "edits_kept", "rollouts")


class Figures(Record):
    n: int
    before: float
    before_low: float
    before_high: float
    after: float
    after_low: float
    after_high: float
    gain: float
    p_value: float
    edits_kept: int
    rollouts: int


@dataclass(frozen=True)
class Result:
    job: Job
    status: Status
    figures: Figures | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Means:
    """Over the jobs that differ only in their seed."""

    values: dict[str, Any]
    seeds: int
    finished: list[Figures]

    def mean(self, figure: str) -> float | None:
        return fmean(getattr(figures, figure) for figures in self.finished) if self.finished else None

    def sd(self, figure: str) -> float | None:
        return stdev(getattr(figures, figure) for figures in self.finished) if len(self.finished) > 1 else None


def result_of(job: Job, run: RunStore, status: Status) -> Result:
    summary = parse(Summary, read_versioned(run.summary), run.summary)
    test, overall = summary.test, summary.evaluation.overall
    figures = Figures(
        **test.model_dump(include={"n", "before", "after", "p_value"}),
        before_low=overall.before.low,
        before_high=overall.before.high,
        after_low=overall.after.low,
        after_high=overall.after.high,
        gain=test.after - test.before,
        edits_kept=sum(edit.evidence.verdict == "accepted" for cycle in summary.cycles for edit in cycle.edits),
        rollouts=summary.spent.rollouts,
    )
    return Result(job, status, figures)


def means_over_seeds(results: Sequence[Result]) -> list[Means]:
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        groups[as_text(_without_seed(result.job))].append(result)
    return [
        Means(_without_seed(group[0].job), len(group), [result.figures for result in group if result.figures])
        for group in groups.values()
    ]


def write_tables(folder: BatchFolder, results: Sequence[Result]) -> None:
    jobs, means = list(map(_job_row, results)), list(map(_means_row, means_over_seeds(results)))
    for path, rows in ((folder.jobs_csv, jobs), (folder.means_csv, means)):
        write_sheet(path, list(rows[0]), (list(row.values()) for row in rows))
    write_versioned(folder.json, {"jobs": jobs, "means": means})


def _job_row(result: Result) -> dict[str, Any]:
    job, figures = result.job, result.figures.model_dump() if result.figures else dict.fromkeys(Figures.model_fields)
    ending = {"failure": result.failure, "folder": job.name}
    return {"job": job.number, **_cells(job.values), "status": result.status, **figures, **ending}


def _means_row(means: Means) -> dict[str, Any]:
    row = {**_cells(means.values), "seeds": means.seeds, "finished": len(means.finished)}
    for figure in AVERAGED:
        row |= {figure: means.mean(figure), f"{figure}_sd": means.sd(figure)}
    return row


def _cells(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value if isinstance(value, int | float) else as_text(value) for key, value in values.items()}


def _without_seed(job: Job) -> dict[str, Any]:
    return {key: value for key, value in job.values.items() if key != "seed"}
