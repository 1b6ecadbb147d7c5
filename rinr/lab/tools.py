"""The lab's tools. The enzymes are real (REBASE, through Biopython); the plasmids are generated from their names."""

import random
from functools import cache
from typing import Any, Literal

from Bio import Restriction
from Bio.Seq import Seq
from Bio.SeqUtils import gc_fraction

from rinr import pure_tool

# Those on sale that cut once, inside a palindromic site.
ENZYMES = {
    str(enzyme): enzyme
    for enzyme in sorted(Restriction.CommOnly, key=str)
    if enzyme.is_palindromic() and enzyme.cut_once() and enzyme.size <= 8 and str(enzyme).isalnum()
}
CLONING_ENZYMES = [name for name, enzyme in ENZYMES.items() if enzyme.size == 6 and set(enzyme.site) <= set("ACGT")]
PLASMIDS = [f"p{owner}{number}" for owner in ("RL", "MB", "KT", "JW", "DS", "EG") for number in range(10, 100)]


@pure_tool
def site(enzyme: str) -> str:
    """an enzyme's recognition sequence"""
    return _enzyme(enzyme).site


@pure_tool
def ends(enzyme: str) -> Literal["blunt", "sticky"]:
    """the kind of ends that an enzyme leaves"""
    return "blunt" if _enzyme(enzyme).is_blunt() else "sticky"


@pure_tool
def cuts(enzyme: str, plasmid: str) -> int:
    """how often an enzyme cuts a plasmid"""
    return len(_enzyme(enzyme).search(_plasmid(plasmid)[0], linear=False))


@pure_tool
def gc(plasmid: str) -> float:
    """a plasmid's GC content in percent"""
    return round(100 * gc_fraction(_plasmid(plasmid)[0]), 1)


@pure_tool
def cloned_with(plasmid: str) -> str:
    """the enzyme that a plasmid's insert was cloned with"""
    return _plasmid(plasmid)[1]


def _enzyme(name: str) -> Any:
    if name not in ENZYMES:
        raise ValueError(f"no enzyme is named {name}")
    return ENZYMES[name]


@cache
def _plasmid(name: str) -> tuple[Seq, str]:
    """Its sequence, and the enzyme whose sites flank its insert."""
    if name not in PLASMIDS:
        raise ValueError(f"no plasmid is named {name}")
    draws = random.Random(name)
    share, enzyme = draws.uniform(0.35, 0.65), draws.choice(CLONING_ENZYMES)
    backbone, insert = (
        "".join(draws.choices("ATGC", [1 - share, 1 - share, share, share], k=draws.randint(*lengths)))
        for lengths in ((2500, 5000), (400, 2500))
    )
    return Seq(backbone + site(enzyme) + insert + site(enzyme)), enzyme
