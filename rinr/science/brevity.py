"""Text that fits a small model's context."""

from collections.abc import Sequence


def cut(text: str, chars: int) -> str:
    return text if len(text) <= chars else text[: chars - 1] + "…"


def one_line(text: str, chars: int) -> str:
    return cut(" ".join(text.split(maxsplit=chars)), chars)


def some(items: Sequence[object], most: int) -> str:
    return ", ".join(map(str, items[:most])) + f" and {len(items) - most:,} more" * (len(items) > most)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
