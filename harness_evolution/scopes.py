"""Make a skill's scope from requests that it is for and requests that it is not for, or from keywords."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rinr_core.harness import DEFAULT_SIMILARITY, Scope, terms_of, words_of
from rinr_core.meaning import Topic, similarity
from rinr_core.values import without_values

MAX_TERMS = 12
MIN_SUPPORT = 2  # a term that one request has is that request's own value, not a kind of request
STRAYS = 0.01  # the share of unwanted requests that may lie above the bar, as some are mislabelled
MARGIN = 0.03  # above the other unwanted requests, for their wordings not yet seen


def learn_scope(wanted: Sequence[str], unwanted: Sequence[str], *, topic: Topic = ()) -> Scope:
    """Add the term that mends the most mistakes, as long as one does.

    With the skill's `topic`, the scope also takes requests that are nearer to it than the unwanted ones are.
    """
    if not unwanted:
        return Scope()
    values = _value_words([*wanted, *unwanted])
    inside, outside = (
        [frozenset(t for t in terms_of(request) if values.isdisjoint(t.split())) for request in dict.fromkeys(side)]
        for side in (wanted, unwanted)
    )
    when = _cover(inside, outside, wrong_cost=0.5)  # lenient, because `unless` can still take these out
    is_general = not when and not topic
    caught = [terms for terms in outside if is_general or not terms.isdisjoint(when)]
    unless = _cover(caught, inside, wrong_cost=3.0)
    rivals = [request for request in unwanted if terms_of(request).isdisjoint(unless)]
    return Scope(when=when, unless=unless, similarity=_bar(topic, rivals) if topic else None)


def described_scope(keywords: Sequence[str], *, topic: Topic = (), unwanted: Sequence[str] = ()) -> Scope:
    """For a skill that a model wrote: requests with a keyword, or near to its topic.

    A keyword that is a value, or longer than two words, is left out. Where all requests are on one subject, give
    the skill's `topic` and some `unwanted` requests, or the usual bar lets its neighbours in.
    """
    values = _value_words(keywords)
    terms = (words for keyword in keywords if 1 <= len(words := words_of(keyword)) <= 2 and values.isdisjoint(words))
    return Scope(when=tuple(dict.fromkeys(map(" ".join, terms)))[:MAX_TERMS], similarity=_bar(topic, unwanted))


def _value_words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in set(words_of(text)) - set(words_of(without_values(text)))}


def _bar(topic: Topic, unwanted: Sequence[str]) -> float:
    if not unwanted:
        return DEFAULT_SIMILARITY
    nearest = sorted((similarity(request, topic) for request in set(unwanted)), reverse=True)
    return min(max(round(nearest[int(STRAYS * len(nearest))] + MARGIN, 2), DEFAULT_SIMILARITY), 1.0)


def _cover(right: list[frozenset[str]], wrong: list[frozenset[str]], wrong_cost: float) -> tuple[str, ...]:
    chosen: list[str] = []
    while len(chosen) < MAX_TERMS:
        hits, misses = (Counter(term for terms in side for term in terms) for side in (right, wrong))
        # Of equal terms, a single word covers more of the wordings not yet seen, and a long one means more.
        ranked = [
            (count - wrong_cost * misses[term], " " not in term, len(term), term)
            for term, count in hits.items()
            if count >= MIN_SUPPORT
        ]
        if not ranked or (best := max(ranked))[0] <= 0:
            break
        chosen.append(term := best[-1])
        right, wrong = ([terms for terms in side if term not in terms] for side in (right, wrong))
    return tuple(chosen)
