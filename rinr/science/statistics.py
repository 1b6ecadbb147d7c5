"""Tools for statistics. Every test is two-sided."""

from decimal import Decimal
from itertools import accumulate, permutations
from math import factorial
from statistics import fmean, quantiles, stdev
from typing import Literal

from rinr_core.agent.tools import ToolError, pure_tool

MAX_VALUES, MAX_MAGNITUDE = 10_000, 1e100
MAX_CELLS, MAX_TOTAL = 400, 10**7  # of a table of counts
EXACT_BELOW = 50  # values in each sample of a rank test, as in R
EXACT_SPEARMAN = 8  # pairs, whose orders are all gone through


@pure_tool
def summarize(values: list[float]) -> str:
    """the mean, standard deviation, median, quartiles and range of numbers"""
    _check(2, values)
    low, median, high = quantiles(values, method="inclusive")
    spread = stdev(values)
    figures = {"mean": fmean(values), "sd": spread, "sem": spread / len(values) ** 0.5, "median": median}
    figures |= {"q1": low, "q3": high, "min": min(values), "max": max(values)}
    return f"n {len(values)}, " + ", ".join(f"{name} {figure(value)}" for name, value in figures.items())


@pure_tool
def compare(
    a: list[float], b: list[float], test: Literal["welch", "student", "mann-whitney", "paired", "wilcoxon"] = "welch"
) -> str:
    """whether two samples differ; test is welch, student or mann-whitney, or for pairs, paired or wilcoxon"""
    from scipy import stats

    _check(2, a, b, paired=test in ("paired", "wilcoxon"))
    if test == "mann-whitney":
        _must_vary(a + b)
        method = _rank_method(a + b, max(len(a), len(b)))
        result = stats.mannwhitneyu(a, b, method=method)
        return f"Mann-Whitney U {figure(result.statistic)}, p {result.pvalue:.4g} ({method})"
    if test == "wilcoxon":
        if not (changes := [change for change in _differences(a, b) if change]):
            raise ToolError("every pair is equal, so there is nothing to test")
        method = _rank_method([abs(change) for change in changes], len(changes))
        result = stats.wilcoxon(changes, method=method, correction=True)
        return f"Wilcoxon signed-rank W {figure(result.statistic)}, p {result.pvalue:.4g} ({method})"
    if test == "paired":
        _must_vary(_differences(a, b))
        result = stats.ttest_rel(a, b)
    else:
        _must_vary(a if len(set(a)) > 1 else b)
        result = stats.ttest_ind(a, b, equal_var=test == "student")
    low, high = result.confidence_interval()
    return (
        f"{test.capitalize()} t {result.statistic:.4g}, df {result.df:.5g}, p {result.pvalue:.4g}; "
        f"mean of a - b {figure(fmean(a) - fmean(b))} (95% interval {figure(low)} to {figure(high)})"
    )


@pure_tool
def correlate(x: list[float], y: list[float], method: Literal["pearson", "spearman"] = "pearson") -> str:
    """the pearson or spearman correlation of paired numbers"""
    from scipy import stats

    _check(3, x, y, paired=True)
    _must_vary(x)
    _must_vary(y)
    result = (stats.pearsonr if method == "pearson" else stats.spearmanr)(x, y)
    p = f"{result.pvalue:.4g}"
    if method == "spearman" and len(x) <= EXACT_SPEARMAN:
        left, right = (stats.rankdata(side) - (len(x) + 1) / 2 for side in (x, y))
        p = f"{fmean(abs(left @ order) >= abs(left @ right) for order in permutations(right)):.4g}"
    elif method == "spearman":
        p = f"{max(result.pvalue, 2 / factorial(min(len(x), 170))):.4g} (approximate)"
    return f"{method.capitalize()} r {result.statistic:.4f}, p {p}, n {len(x)}"


@pure_tool
def compare_counts(counts: list[list[int]], test: Literal["auto", "fisher", "chi-square"] = "auto") -> str:
    """whether the rows of counts such as [[8, 2], [1, 5]] differ: fisher for 2 by 2, or chi-square"""
    from scipy import stats

    cells = [count for row in counts for count in row]
    if len(counts) < 2 or len(counts[0]) < 2 or len(set(map(len, counts))) > 1 or len(cells) > MAX_CELLS:
        raise ToolError(f"give 2 or more rows of one length, with 2 or more columns and at most {MAX_CELLS} cells")
    if min(cells) < 0 or sum(cells) > MAX_TOTAL:
        raise ToolError(f"counts are 0 or more, and add up to at most {MAX_TOTAL:,}")
    if not all(map(any, [*counts, *zip(*counts, strict=True)])):
        raise ToolError("a row or column is all zeros; leave it out")
    if test != "chi-square" and len(cells) == 4:
        result = stats.fisher_exact(counts)
        return f"Fisher's exact p {result.pvalue:.4g}, sample odds ratio {result.statistic:.4g}"
    if test == "fisher":
        raise ToolError("fisher takes 2 rows of 2 counts; use chi-square")
    result = stats.chi2_contingency(counts, correction=False)
    doubt = "; an expected count is below 5, so p is rough" * bool(result.expected_freq.min() < 5)
    return f"chi-square {figure(result.statistic)}, df {result.dof}, p {result.pvalue:.4g} (uncorrected){doubt}"


@pure_tool
def adjust_p_values(p_values: list[float], method: Literal["bh", "holm", "bonferroni"] = "bh") -> list[float]:
    """p-values adjusted for multiple testing by bh (false discovery rate), holm or bonferroni"""
    from scipy import stats

    _check(1, p_values)
    if not all(0 <= p <= 1 for p in p_values):
        raise ToolError("p-values are between 0 and 1")
    tests = len(p_values)
    if method == "bh":
        adjusted = list(stats.false_discovery_control(p_values).reshape(-1))
    elif method == "holm":
        rising = sorted(p_values)
        stepped = dict(zip(rising, accumulate((p * (tests - i) for i, p in enumerate(rising)), max), strict=True))
        adjusted = [stepped[p] for p in p_values]
    else:
        adjusted = [p * tests for p in p_values]
    return [float(f"{min(p, 1):.4g}") for p in adjusted]


def figure(value: float) -> str:
    """Six significant digits, or more where those would round a count or a position."""
    return f"{value:.6g}" if abs(value) < 1e5 else f"{value:.12g}"


def _check(least: int, *samples: list[float], paired: bool = False) -> None:
    for sample in samples:
        if not least <= len(sample) <= MAX_VALUES:
            raise ToolError(f"give {least} to {MAX_VALUES:,} numbers in a list; this has {len(sample):,}")
        if not all(abs(value) <= MAX_MAGNITUDE for value in sample):
            raise ToolError(f"leave out missing values, and those beyond {MAX_MAGNITUDE:g}")
    if paired and len(samples[0]) != len(samples[1]):
        raise ToolError(f"pairs need lists of one length; these have {len(samples[0])} and {len(samples[1])}")


def _must_vary(values: list[float]) -> None:
    if len(set(values)) == 1:
        raise ToolError("the values do not vary, so the test is undefined")


def _differences(a: list[float], b: list[float]) -> list[float]:
    """In decimal, because in binary 0.3 - 0.2 and 0.2 - 0.1 would not tie."""
    return [float(Decimal(str(x)) - Decimal(str(y))) for x, y in zip(a, b, strict=True)]


def _rank_method(ranked: list[float], size: int) -> Literal["exact", "asymptotic"]:
    return "exact" if size < EXACT_BELOW and len(set(ranked)) == len(ranked) else "asymptotic"
