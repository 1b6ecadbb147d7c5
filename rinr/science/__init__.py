"""The science pack: `tools: [rinr.science]`. These tools work offline; `rinr.science.lookups` has those that do not.

They run in rinr's own process, so none opens a path or evaluates text, and each refuses sizes that would take long.
"""

from rinr.science.sequences import (
    align,
    find_orfs,
    gc_content,
    melting_temperature,
    restriction_sites,
    reverse_complement,
    translate,
)
from rinr.science.statistics import adjust_p_values, compare, compare_counts, correlate, summarize
from rinr.science.tables import describe_table, group_means

__all__ = [
    "adjust_p_values",
    "align",
    "compare",
    "compare_counts",
    "correlate",
    "describe_table",
    "find_orfs",
    "gc_content",
    "group_means",
    "melting_temperature",
    "restriction_sites",
    "reverse_complement",
    "summarize",
    "translate",
]
