"""Find requests that a person would call the same one, so that a split can keep them on one side.

Overall similarity cannot do it: two questions under one long preamble are more alike than two copies of a short one.
So this looks at what differs. Each text is reduced to its gist, the words that matter. Equal gists are copies. Gists
with the same values (numbers, operators, sequences, negations) are compared with their likeliest few neighbours.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache, partial
from itertools import combinations
from typing import NamedTuple

from rinr_core.files import digest

MOST_ADDED_WORDS = 6
KEPT_PER_REPLACED_WORD = 6  # in the sentences that differ
NEIGHBOURS = 4


class Change(IntEnum):
    TYPO = 0
    ADDITION = 1
    REPLACEMENT = 2


# No change joins more distinct gists than this, so that small steps cannot chain into one giant group.
LARGEST_GROUP = {Change.TYPO: 50, Change.ADDITION: 10, Change.REPLACEMENT: 10}

_COURTESIES = "please pls plz kindly thanks thank thx cheers hi hello hey dear sorry ok okay help lot can could would"
_COURTESY = frozenset(_COURTESIES.split())
_FILLERS = (
    "a an the is are was were be been am do does did has have had will of for to in on at by with about as and so that "
    "this these it its there i im id me my we us our you your what whats which just also very much really quick "
    "quickly question advance like want need know wondering tell give show explain describe find get compute "
    "calculate determine"
)
_FILLER = _COURTESY | frozenset(_FILLERS.split())
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Burmese, Khmer, CJK
_UNSPACED_COURTESY = re.compile("请问|請問|请|請|谢谢|謝謝|你好|一下|ください|お願いします|ありがとう(?:ございます)?")
_TOKEN = re.compile(
    r"(?P<value>(?:(?<![\w-])-)?\d+(?:\.\d+)*|[+/^=<>%×÷零二三四五六七八九十百千万不没]"
    r"|(?<![a-z*])\*(?![a-z*])|(?<=[a-z])\((?=\w)|\)(?=\w))"  # not Markdown's stars; the branches of a molecule
    rf"|(?P<word>[{_UNSPACED}]|(?:[^\W\d_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])+)|[.?!:。]"
)
_NEGATION = re.compile(r"not?|never|without|cannot|(?:do|does|did|is|are|was|were|ca|wo|has|have|[a-z]+ould)nt")
_SPELT_VALUE = re.compile(r"[b-hj-z]|[acgtu]{4,}|[a-z]{24,}|two|three|four|five|six|seven|eight|nine|ten|twice|half")


class _Text(NamedTuple):
    written: str
    gist: str  # words between spaces, a value after a #, a full stop after each sentence


class _Difference(NamedTuple):
    change: Change
    ours: tuple[str, ...]  # the words that only one side has, typos aside
    theirs: tuple[str, ...]


def near_duplicates(texts: Sequence[str]) -> list[int]:
    """For each text, the index of the first text of its group."""
    gist_of_word = lru_cache(maxsize=2**17)(partial(_gist, ignored=_FILLER))
    first_with_gist: dict[str, int] = {}
    with_values: defaultdict[str, dict[int, _Text]] = defaultdict(dict)
    firsts = []
    for index, text in enumerate(texts):
        gist = _gist_of_text(text, gist_of_word)
        firsts.append(first_with_gist.setdefault(digest(gist.replace(" .", "").replace(" ", "")), index))
        if firsts[-1] == index:
            with_values[digest(re.findall(r"#\S+", gist))][index] = _Text(text, gist)
    groups: dict[int, list[int]] = {}
    for alike in with_values.values():
        for change, one, other in sorted(_links(alike)) if len(alike) > 1 else ():
            ours, theirs = groups.get(one, [one]), groups.get(other, [other])
            if ours is not theirs and len(joined := sorted(ours + theirs)) <= LARGEST_GROUP[change]:
                groups.update(dict.fromkeys(joined, joined))
    return [groups.get(first, [first])[0] for first in firsts]


def _gist_of_text(text: str, gist_of_word: Callable[[str], str]) -> str:
    gist = "".join(map(gist_of_word, text.replace("\n", " . ").split()))
    if len(gist) < 40 and len(_words(gist)) < 2:  # "Who are you?" is not "Who am I?"
        gist = _gist(text, ignored=_COURTESY)
    return gist if gist.strip(" .") else " #" + "".join(text.casefold().split()).encode(errors="replace").hex()


def _gist(text: str, ignored: frozenset[str]) -> str:
    text = _UNSPACED_COURTESY.sub("", unicodedata.normalize("NFKC", text).casefold())
    text = re.sub(r"['\u2019]|(?<=\d),(?=\d{3}\b)", "", text)
    return "".join([_marked(value, word) for value, word in _TOKEN.findall(text) if word not in ignored])


@lru_cache(maxsize=2**13)
def _marked(value: str, word: str) -> str:
    if _NEGATION.fullmatch(word):
        return " #not"
    return f" #{value or word}" if value or _SPELT_VALUE.fullmatch(word) else f" {word or '.'}"


def _words(gist: str) -> list[str]:
    return gist.replace(" .", "").split()


def _links(texts: dict[int, _Text]) -> Iterator[tuple[Change, int, int]]:
    spread: Counter[str] = Counter()  # how many of the texts have each word
    for text in texts.values():
        spread.update(set(_words(text.gist)))
    replacements = []
    rivals: defaultdict[tuple[int, tuple[str, ...]], set[tuple[str, ...]]] = defaultdict(set)
    for one, other in _neighbours(texts, spread):
        if not (difference := _difference(texts[one], texts[other], spread)):
            continue
        if difference.change is Change.REPLACEMENT:
            replacements.append(((one, difference.ours), (other, difference.theirs)))
            rivals[one, difference.ours].add(difference.theirs)
            rivals[other, difference.theirs].add(difference.ours)
        else:
            yield difference.change, one, other
    for ours, theirs in replacements:
        if len(rivals[ours]) == len(rivals[theirs]) == 1:  # a place that takes three words is a template's slot
            yield Change.REPLACEMENT, ours[0], theirs[0]


def _neighbours(texts: dict[int, _Text], spread: Counter[str]) -> Iterator[tuple[int, int]]:
    """Pair each text with the few earlier ones that share most of its rarest words. The work for each is bounded."""
    shared = sorted((count, word) for word, count in spread.items() if count > 1)
    rank = {word: place for place, (_, word) in enumerate(shared)}
    holders: defaultdict[object, list[int]] = defaultdict(list)
    for index, text in texts.items():
        rarest = sorted(map(rank.__getitem__, rank.keys() & _words(text.gist)))[: MOST_ADDED_WORDS + 2]
        votes: defaultdict[int, float] = defaultdict(float)
        # A template with several slots repeats each value, but seldom a pair of them.
        for clue in (*rarest, *combinations(rarest[:3], 2)) or (None,):
            earlier = holders[clue]
            for other in earlier[-8:]:
                votes[other] += 1 / len(earlier)
            earlier.append(index)
        yield from ((index, other) for other in sorted(votes, key=votes.__getitem__, reverse=True)[:NEIGHBOURS])


def _difference(one: _Text, other: _Text, spread: Counter[str]) -> _Difference | None:
    """How two texts with the same values differ, or None where that makes them different requests."""
    our_words, their_words = _changed_words(one, other), _changed_words(other, one)
    if len(set(our_words).difference(their_words)) > 2 * MOST_ADDED_WORDS:  # a quick way out for most
        return None
    ours, theirs = _unmatched(Counter(our_words), Counter(their_words))
    if len(ours) + len(theirs) > 2 * MOST_ADDED_WORDS:
        return None
    if not ours and not theirs:
        moved = [word for word, there in zip(our_words, their_words, strict=True) if word != there]
        if len(moved) == 2 and "#not" not in moved:
            return None  # two words swapped roles, as in "Celsius to Fahrenheit"
    names = {word for text, words in ((one, ours), (other, theirs)) for word in words if _is_name(word, text.written)}
    for word in list(ours):
        if slip := next((w for w in theirs if _is_typo(word, w, one.written, other.written, names, spread)), None):
            ours.remove(word)
            theirs.remove(slip)
    if names.intersection(ours + theirs):
        return None
    fewer, more = sorted((_length(ours), _length(theirs)))
    # What the texts share elsewhere, such as a preamble, excuses no change within a sentence.
    kept = _length(our_words if our_words and their_words else _words(one.gist)) - _length(ours)
    if more - fewer > min(MOST_ADDED_WORDS, kept * 2 / 3) or math.ceil(fewer) > min(2, kept / KEPT_PER_REPLACED_WORD):
        return None
    change = Change.REPLACEMENT if fewer else Change.ADDITION if more else Change.TYPO
    return _Difference(change, tuple(ours), tuple(theirs))


def _changed_words(text: _Text, other: _Text) -> list[str]:
    """The words of the sentences that the other text lacks."""
    theirs = set(other.gist.split(" ."))
    return "".join(sentence for sentence in text.gist.split(" .") if sentence not in theirs).split()


def _unmatched(ours: Counter[str], theirs: Counter[str]) -> tuple[list[str], list[str]]:
    """The words that each has more of. Subtracting the counters would walk all the words that they share."""
    words = sorted({word for word, _ in ours.items() ^ theirs.items()})
    return (
        [word for word in words for _ in range(ours.get(word, 0) - theirs.get(word, 0))],
        [word for word in words for _ in range(theirs.get(word, 0) - ours.get(word, 0))],
    )


def _length(words: list[str]) -> float:
    """In words. Where a script has no spaces, about two characters make one."""
    return len(words) - list(map(len, words)).count(1) / 2


def _is_name(word: str, written: str) -> bool:
    """Whether the word has a capital that neither the start of a sentence nor a shouted text explains."""
    if word in written or written.isupper():
        return False
    at = written.find(word.capitalize())
    if at < 0:
        return word in written.casefold()
    return written[max(0, at - 9) : at].rstrip(" ")[-1:] not in ".?!\n"


def _is_typo(word: str, slip: str, one: str, other: str, names: set[str], spread: Counter[str]) -> bool:
    start = _shared_start(word, slip)
    end = _shared_start(word[start:][::-1], slip[start:][::-1])
    was, now = word[start : len(word) - end], slip[start : len(slip) - end]
    # A letter lost, or two swapped. The first letter is seldom lost: methanol is not ethanol.
    is_slip = (len(was + now) == 1 and start > 0) or (len(was) == 2 and was == now[::-1])
    if word in names or slip in names:  # HindII is not HindIII, nor Iceland Ireland
        return is_slip and len(word) > 4 and word.capitalize() in one and slip.capitalize() in other
    is_wrong_letter = len(was) == len(now) == 1 and min(spread[word], spread[slip]) <= 2
    return max(len(word), len(slip)) > 3 and (is_slip or is_wrong_letter)


def _shared_start(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
