"""Take from several sources in turn, so that a short selection has some of each."""

from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from typing import TypeVar

T = TypeVar("T")


def in_turn(sources: Iterable[Iterable[T]]) -> Iterator[T]:
    return (item for item in chain.from_iterable(zip_longest(*sources)) if item is not None)
