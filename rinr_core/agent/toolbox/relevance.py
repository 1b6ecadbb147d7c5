"""Which tools a request is about: by its words (BM25) and by its meaning."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

from rinr_core.agent.tools import Tool, summary_of
from rinr_core.meaning import similarity

SATURATION, LENGTH_DISCOUNT = 1.2, 0.75  # BM25's k1 and b, as usual
WORDS_WEIGHT = 0.3  # what the best match by words adds to a cosine
STEM_CHARS = 6


class Relevance:
    def __init__(self, tools: Sequence[Tool]) -> None:
        titles = {tool.name: re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", tool.name) for tool in tools}
        self._topics = {tool.name: (f"{titles[tool.name]}: {summary_of(tool.description)}",) for tool in tools}
        counts = {tool.name: Counter(_stems(f"{titles[tool.name]} {tool.description}")) for tool in tools}
        mean_length = sum(stems.total() for stems in counts.values()) / len(counts) or 1
        having = Counter(stem for stems in counts.values() for stem in stems)
        self._weights: dict[str, dict[str, float]] = defaultdict(dict)
        for name, stems in counts.items():
            damping = SATURATION * (1 - LENGTH_DISCOUNT + LENGTH_DISCOUNT * stems.total() / mean_length)
            for stem, count in stems.items():
                rarity = math.log((len(counts) + 1) / (having[stem] + 0.5))
                self._weights[stem][name] = rarity * count / (count + damping)
        self.ranked = lru_cache(maxsize=2**14)(self._ranked)
        self.ranked("")  # encodes the tools now, so that no request waits for that

    def by_words(self, request: str) -> dict[str, float]:
        scores = dict.fromkeys(self._topics, 0.0)
        for stem in dict.fromkeys(_stems(request)):
            for name, weight in self._weights.get(stem, {}).items():
                scores[name] += weight
        return scores

    def by_meaning(self, request: str) -> dict[str, float]:
        return {name: similarity(request, topic) for name, topic in self._topics.items()}

    def _ranked(self, request: str) -> tuple[str, ...]:
        words, meaning = self.by_words(request), self.by_meaning(request)
        scale = WORDS_WEIGHT / (max(words.values()) or 1)
        return tuple(sorted(words, key=lambda name: -meaning[name] - scale * words[name]))


def _stems(text: str) -> list[str]:
    return [word.removesuffix("s")[:STEM_CHARS] for word in re.findall(r"[^\W_]+", text.casefold())]
