"""Values: the numbers, identifiers and names that belong to one task, as against the words of a kind of task."""

import re

# A number of three digits or with decimals, letters joined to digits, a capital inside a word, or a long capital run.
VALUE = re.compile(r"\d[.,]?\d[.,]?\d|\d\.\d|[^\W\d]\d|\d[^\W\d]|[a-z][A-Z]|[A-Z]{5}")
WORD = re.compile(r"\d+(?:[.,]\d+)+|\w+")


def values_in(text: str) -> set[str]:
    """Numbers come without their thousands separators."""
    return {word.replace(",", "") for word in WORD.findall(text) if VALUE.search(word)}


def without_values(text: str) -> str:
    return WORD.sub(lambda word: "" if VALUE.search(word[0]) else word[0], text)
