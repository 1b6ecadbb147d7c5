"""Tools for sequences. Positions count from 1, and ranges include both ends."""

import re
import threading
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from rinr.science.brevity import counted, cut, some
from rinr_core.agent.tools import ToolError, pure_tool

MAX_LETTERS, MAX_ALIGNED, MAX_ENZYMES = 100_000, 3000, 20
PRIMER_LENGTHS = range(8, 101)
ORFS_SHOWN, CUTS_SHOWN, ALIGNMENT_WIDTH = 10, 30, 60
NUCLEOTIDES, AMINO_ACIDS = "ACGTURYSWKMBDHVN", "ACDEFGHIKLMNPQRSTVWYBZX*"
STOPS = ("TAA", "TAG", "TGA")

_searching = threading.Lock()  # Biopython keeps a search's sequence and results on the enzyme's class


@pure_tool
def reverse_complement(sequence: str) -> str:
    """the reverse complement of DNA or RNA"""
    from Bio import Seq

    bases = _letters(sequence, NUCLEOTIDES)
    return Seq.reverse_complement_rna(bases) if "U" in bases and "T" not in bases else Seq.reverse_complement(bases)


@pure_tool
def translate(sequence: str, frame: int = 1, code: int = 1) -> str:
    """the protein that DNA or RNA encodes, with * for a stop

    frame is 1, 2 or 3, or -1, -2 or -3 for the reverse strand. code is the number of an NCBI genetic code.
    """
    from Bio import Seq
    from Bio.Data.CodonTable import ambiguous_dna_by_id as codes

    if abs(frame) not in (1, 2, 3):
        raise ToolError("frame is 1, 2, 3, -1, -2 or -3")
    if code not in codes:
        raise ToolError(f"code is one of NCBI's genetic codes: {some(sorted(codes), len(codes))}")
    bases = (_dna(sequence) if frame > 0 else reverse_complement(_dna(sequence)))[abs(frame) - 1 :]
    if len(bases) < 3:
        raise ToolError("that frame has no whole codon")
    return Seq.translate(bases[: len(bases) // 3 * 3], table=code)


@pure_tool
def gc_content(sequence: str) -> float:
    """the GC content of DNA or RNA in percent"""
    from Bio.SeqUtils import gc_fraction

    if not set(bases := _dna(sequence)) & set("ACGTSW"):
        raise ToolError("every base is ambiguous")
    return round(100 * gc_fraction(bases), 2)


@pure_tool
def melting_temperature(primer: str, sodium_mm: float = 50, primer_nm: float = 50) -> str:
    """a DNA primer's melting temperature, by nearest neighbours"""
    from Bio.SeqUtils.MeltingTemp import Tm_NN

    bases = _letters(primer, "ACGT")
    if len(bases) not in PRIMER_LENGTHS:
        raise ToolError(f"a primer has {PRIMER_LENGTHS[0]} to {PRIMER_LENGTHS[-1]} bases, and this has {len(bases):,}")
    if not (1 <= sodium_mm <= 1100 and 0 < primer_nm <= 1e6):
        raise ToolError("sodium_mm is 1 to 1,100, and primer_nm is above 0 and at most 1,000,000")
    pairs_with_itself = bases == reverse_complement(bases)
    each = primer_nm if pairs_with_itself else primer_nm / 2
    degrees = Tm_NN(bases, Na=sodium_mm, dnac1=each, dnac2=each, selfcomp=pairs_with_itself)
    return f"{degrees:.1f} °C at {sodium_mm:g} mM Na+ and {primer_nm:g} nM of strands"


@pure_tool
def find_orfs(sequence: str, min_amino_acids: int = 30) -> str:
    """the longest open reading frames, from ATG to a stop, on both strands"""
    bases = _dna(sequence)
    found = [
        (protein_length, sign, strand, start, end)
        for sign, strand in (("+", bases), ("-", reverse_complement(bases)))
        for start, end in _orfs(strand)
        if (protein_length := (end - start) // 3 - 1) >= min_amino_acids
    ]
    lines = [f"{counted(len(found), 'ORF')} of {min_amino_acids} or more amino acids"]
    if len(found) > ORFS_SHOWN:
        lines[0] += f"; the longest {ORFS_SHOWN}:"
    for protein_length, sign, strand, start, end in sorted(found, key=lambda orf: -orf[0])[:ORFS_SHOWN]:
        first, last = (start + 1, end) if sign == "+" else (len(bases) - end + 1, len(bases) - start)
        protein = cut(translate(strand[start : end - 3]), 60)
        lines.append(f"{first}-{last} ({sign}), {protein_length} amino acids: {protein}")
    return "\n".join(lines)


def _orfs(strand: str) -> Iterator[tuple[int, int]]:
    """For each stop, the slice from the earliest ATG that reaches it to the stop's end."""
    starts: dict[int, int] = {}  # by frame
    for at in range(len(strand) - 2):
        if (codon := strand[at : at + 3]) == "ATG":
            starts.setdefault(at % 3, at)
        elif codon in STOPS and at % 3 in starts:
            yield starts.pop(at % 3), at + 3


@pure_tool
def restriction_sites(sequence: str, enzymes: str, circular: bool = False) -> str:
    """where enzymes such as "EcoRI BamHI" cut DNA, and the fragments' lengths"""
    from Bio.Restriction import AllEnzymes
    from Bio.Seq import Seq

    bases, names = _dna(sequence), dict.fromkeys(re.findall(r"[\w.-]+", enzymes))
    if not 1 <= len(names) <= MAX_ENZYMES:
        raise ToolError(f"name 1 to {MAX_ENZYMES} enzymes")
    known = {str(enzyme).lower(): enzyme for enzyme in AllEnzymes if not enzyme.is_unknown()}
    lines, all_cuts = [], set()
    for name in names:
        if (enzyme := known.get(name.lower().removesuffix("-hf"))) is None:
            raise ToolError(f"no enzyme with a known cut is named {cut(name, 30)}")
        with _searching:  # it gives the base that follows each cut
            cuts = sorted({at - 1 or len(bases) for at in enzyme.search(Seq(bases), linear=not circular)})
        places = f", after base {some(cuts, CUTS_SHOWN)}" * bool(cuts)
        lines.append(f"{enzyme} ({enzyme.site}): {counted(len(cuts), 'cut')}{places}")
        all_cuts.update(cuts)
    if all_cuts:
        ends = sorted(all_cuts | ({min(all_cuts) + len(bases)} if circular else {0, len(bases)}))
        lengths = sorted((right - left for left, right in pairwise(ends)), reverse=True)
        lines.append(f"fragments: {some(lengths, CUTS_SHOWN)}")
    return "\n".join(lines)


@pure_tool
def align(first: str, second: str, mode: Literal["global", "local"] = "global") -> str:
    """the best global or local alignment of two DNA, RNA or protein sequences"""
    from Bio.Align import PairwiseAligner, substitution_matrices

    pair = [_letters(sequence, AMINO_ACIDS + "U", MAX_ALIGNED) for sequence in (first, second)]
    both = "".join(pair)
    if set(both) <= set(NUCLEOTIDES) and sum(map(both.count, "ACGTUN")) >= 0.9 * len(both):
        matrix, pair = "NUC.4.4", [sequence.replace("U", "T") for sequence in pair]
    else:
        matrix, pair = "BLOSUM62", [sequence.replace("U", "X") for sequence in pair]  # it has no selenocysteine
    aligner = PairwiseAligner(mode=mode, open_gap_score=-10, extend_gap_score=-0.5)
    aligner.substitution_matrix = substitution_matrices.load(matrix)
    if (best := next(iter(aligner.align(*pair)), None)) is None:
        return "no part of the sequences aligns"
    top, bottom = best[0], best[1]
    marks = "".join("|" if a == b else " " for a, b in zip(top, bottom, strict=True))
    spans = " with ".join(f"{places[0] + 1}-{places[-1]}" for places in best.coordinates)
    same, gaps = marks.count("|"), (top + bottom).count("-")
    head = f"identity {same}/{len(top)} ({same / len(top):.1%}), gaps {gaps}, score {best.score:g} ({matrix}), {spans}"
    blocks = (
        "\n".join(row[at : at + ALIGNMENT_WIDTH] for row in (top, marks, bottom))
        for at in range(0, len(top), ALIGNMENT_WIDTH)
    )
    return head + "\n" + "\n\n".join(blocks)


def _dna(text: str) -> str:
    return _letters(text, NUCLEOTIDES).replace("U", "T")


def _letters(text: str, alphabet: str, most: int = MAX_LETTERS) -> str:
    """A sequence as it is pasted: in either case, spaced and numbered, between 5' and 3', or under a FASTA header."""
    letters = re.sub(r"\A>.*|-?[35]['\u2032]-?|\s|(?<!\S)\d++", "", text.strip()).upper()
    if not 1 <= len(letters) <= most:
        raise ToolError(f"give a sequence of 1 to {most:,} letters; this has {len(letters):,}")
    if other := re.search(f"[^{alphabet}]", letters):
        raise ToolError(f"letter {other.start() + 1} is {other[0]!r}; give one sequence, written in {alphabet}")
    return letters
