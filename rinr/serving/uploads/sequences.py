"""Uploaded sequence files."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from string import ascii_uppercase
from typing import TextIO

from rinr.science.brevity import counted, one_line, some
from rinr.science.sequences import NUCLEOTIDES
from rinr.serving.uploads.opening import open_text
from rinr_core.errors import BadInput

LETTERS_DESCRIBED = 2_000_000  # the records after these are only counted and measured
TITLES_SHOWN, TITLE_CHARS = 3, 120
GAPS = "-."


def fasta(path: Path, _: Path) -> str:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    with open_text(path) as file:
        _skip_to_record(path, file, ">")
        return _described(path, "FASTA", SimpleFastaParser(file))


def fastq(path: Path, _: Path) -> str:
    from Bio.SeqIO.QualityIO import FastqGeneralIterator

    with open_text(path) as file:
        _skip_to_record(path, file, "@")
        return _described(path, "FASTQ", (record[:2] for record in FastqGeneralIterator(file)))


def genbank(path: Path, _: Path) -> str:
    from Bio import SeqIO

    features: Counter[str] = Counter()

    def records() -> Iterator[tuple[str, str]]:
        with open_text(path) as file:
            for record in SeqIO.parse(file, "genbank"):
                features.update(feature.type for feature in record.features)
                title = f"{record.id} ({record.annotations.get('topology', 'linear')}) {record.description}"
                yield title, str(record.seq) if record.seq.defined else "N" * len(record)

    summary = _described(path, "GenBank", records())
    kinds = [f"{count:,} {kind}" for kind, count in features.most_common()]
    return f"{summary}\nFeatures: {some(kinds, 10) or 'none'}."


def _skip_to_record(path: Path, file: TextIO, mark: str) -> None:
    """Biopython stops at a blank line above FASTQ, and drops without a word any sequence above FASTA's first header."""
    start, number = file.tell(), 1
    while (line := file.readline()) and not line.startswith(mark):
        if line.strip() and not line.startswith((";", "#")):
            raise BadInput(f"{path}, line {number}: expected a record's first line, which starts with {mark}.")
        start, number = file.tell(), number + 1
    file.seek(start)


def _described(path: Path, form: str, records: Iterable[tuple[str, str]]) -> str:
    lengths: Counter[int] = Counter()
    letters: Counter[str] = Counter()
    titles: list[str] = []
    total = 0
    try:
        for title, sequence in records:
            if total < LETTERS_DESCRIBED:
                letters.update(sequence[: LETTERS_DESCRIBED - total].upper())
            if len(titles) < TITLES_SHOWN:
                titles.append(f"- {one_line(title, TITLE_CHARS)}")
            lengths[len(sequence)] += 1
            total += len(sequence)
    except UnicodeDecodeError:
        raise  # whoever opened the file knows the line
    except ValueError as error:
        raise BadInput(f"{path}, record {lengths.total() + 1}: not {form} ({error})") from error
    if not total:
        raise BadInput(f"{path}: there is no sequence in {form} form.")
    span = f"{min(lengths):,}" + f" to {max(lengths):,}" * (len(lengths) > 1)
    size = f"{form}, {counted(lengths.total(), 'record')} of length {span}, {total:,} in all."
    part = f"In the first {LETTERS_DESCRIBED:,} letters: " * (total > LETTERS_DESCRIBED)
    return "\n".join([f"{size} {part}{_alphabet(letters)}. It starts with:", *titles])


def _alphabet(letters: Counter[str]) -> str:
    gaps = sum(letters.pop(gap, 0) for gap in GAPS)
    bases = sum(letters[base] for base in "ACGTU")
    if bases + letters["N"] >= 0.9 * letters.total():
        kind, known = "RNA" if letters["U"] > letters["T"] else "DNA", NUCLEOTIDES
        facts = [kind, f"{(letters['G'] + letters['C']) / bases:.1%} GC"] if bases else [kind]
        if ambiguous := sum(letters[code] for code in known) - bases:
            facts.append(counted(ambiguous, "ambiguous base"))
    else:
        facts, known = ["Protein"], ascii_uppercase + "*"
    if gaps:
        facts.append(counted(gaps, "gap"))
    if odd := sorted(set(letters) - set(known)):
        facts.append(f"unexpected characters {some([repr(letter) for letter in odd], 10)}")
    return ", ".join(facts)
