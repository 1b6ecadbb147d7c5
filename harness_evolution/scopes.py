"""Learn a scope from requests that a skill is for, and requests that it is not for."""

from collections import Counter
from collections.abc import Sequence

from rinr_core.harness import Scope, terms_of

MAX_TERMS = 12
MIN_SUPPORT = 2  # a term that one request has is that request's own value, not a kind of request


def learn_scope(wanted: Sequence[str], unwanted: Sequence[str]) -> Scope:
    """Add the term that mends the most mistakes, as long as one does."""
    inside, outside = (list(map(terms_of, dict.fromkeys(requests))) for requests in (wanted, unwanted))
    if not outside:
        return Scope()
    when = _cover(inside, outside, wrong_cost=0.5)  # lenient, because `unless` can still take these out
    caught = [terms for terms in outside if not when or not terms.isdisjoint(when)]
    return Scope(when=when, unless=_cover(caught, inside, wrong_cost=3.0))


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
