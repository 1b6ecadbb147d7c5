"""What could not be read, so that nothing is dropped in silence."""

from collections import Counter
from dataclasses import dataclass, field

MAX_PLACES = 200  # kept for each reason; the count goes on


@dataclass
class Skipped:
    counts: Counter[str] = field(default_factory=Counter)
    places: dict[str, list[str]] = field(default_factory=dict)

    def add(self, reason: str, place: str, count: int = 1) -> None:
        self.counts[reason] += count
        places = self.places.setdefault(reason, [])
        if len(places) < MAX_PLACES:
            places.append(place)
