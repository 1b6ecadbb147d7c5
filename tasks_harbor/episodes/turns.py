"""What a typed turn does, by rules that read English. They look at its opening only: the rest may be pasted text."""

import re

OPENING_CHARS = 400
VALUE = r"\w+(?:[./+-]\w+)*"


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("'", "['\u2019]"), re.IGNORECASE)


_POLITE = (
    r"(?:many )?thanks?(?: you)?(?: (?:so|very) much| a lot| again)?(?: for [\w' ]{1,60}+)?|great|perfect|awesome|cool"
    r"|ok(?:ay)?|alright|got it|cheers|hi(?: there| again)?|hello|hey(?: there)?|(?:good)?bye|you too|###stop###"
    r"|have a \w+ day|(?:i )?(?:really )?appreciate [\w' ]{1,60}+|no(?=, that)|that(?:'s| is| was| will be) (?:all|it)[\w ]{0,20}+"
    r"|(?:that|this|it)(?:'s| is| was| sounds| looks) (?:really |very )?(?:helpful|great|perfect|good|right|correct)"
    r"|(?:that|this|it) work(?:s|ed)"
)
POLITENESS = _words(rf"(?:(?:{_POLITE})(?![\w'-])|[\s,.!])++")
SMALL_TALK = _words(
    r"(?:who (?:are|made|created|built|trained) you|what(?: is|'s) (?:up|your name)|how are you|test)\W*"
)
ASSENT = _words(
    r"(?:(?:yes|yeah|yep|sure|please|go (?:ahead|on)|continue|do it|i confirm|sounds good|thanks?(?: you)?"
    r"|(?:go ahead|proceed)(?: with (?:it|that|this|the)(?: \w+){0,2})?)\b|[\s,.!])+"
)
DISPUTE = _words(
    r"\W*(?:hmm+\W+|no\W+)?(?:are you sure|wrong\b|incorrect\b|you(?:'re| are) wrong|i (?:get|got|expected) \W?\d"
    r"|(?:that|this|your answer)(?:'s| is| looks| seems| does| can)\w*(?:'t| not| wrong| incorrect| off))"
    r"|.*\b(?:check|try|run) (?:it |that )?again\b|.*\bthe (?:right |correct )?(?:answer|result) (?:is|was|should be)\b"
    # The person gives an answer of their own. That is no more the truth than the assistant's was.
    rf"|\W*(?:(?:no|nope|actually|hmm+|i think)\W+)+(?:it|that)(?:'s| is| should be| must be) \W?{VALUE}\W*(?:not .*)?$"
)
CORRECTION = _words(
    r"\W*(?:sorry|oops|actually|wait|no[,.]|not the|my (?:mistake|bad)|correction|i meant|i(?:'m afraid i)? wasn't clear)"
)
REPLACEMENT = _words(rf"({VALUE}),? (?:not|instead of|rather than) ({VALUE})")
FAULT = _words(
    r"\b(?:(?:not|n't) (?:work|display|render|compil|run|show)\w*|(?:is|are) (?:blank|broken|missing|cut off)"
    r"|(?:get|got|gives?|throws?|raises?) (?:me )?(?:an? |the |this )(?:\w+ )?\w*error|traceback|still (?:fail|broken))"
)
CHANGE = _words(
    r"\W*(?:(?:now|and|also|please|just|ok|then|can you|could you|let's|lets)\W+)*(?:add|make (?:it|them|the|this|that)"
    r"|use|change|remove|drop|replace|rename|restrict|keep|include|shorten|round|sort|put|move|only|don't|do not"
    r"|without|shorter|longer|return the)\b"
)
WISH = _words(r"\b(?:should|must|too\W*$)")
QUESTION = _words(
    r"\W*(?:(?:and|but|so|ok)\W+)?(?:what|how|why|when|where|which|who|is|are|does|do(?! not)|should i)\b"
)
LEANING = _words(
    r"^\W*(?:and|but|also|so|now|then|in addition|(?:what|how) about|what if|let's|lets|ok)\b|\bthat(?:\W*$| (?:is|was)\b)"
    r"|\b(?:it|its|this|these|those|them|they|both|above|previous|again|instead|same|also|additionally|another|other"
    r"|more|new \w+s|example|(?:the|that) (?:\w+ )?(?:code|texts?|content|answers?|output|results?|data|list|table))\b"
)
BRINGS_ITS_OWN = _words(r"\b(?:this|these|following)\b[^\n.?]{0,160}[:;?]\s*\S[\s\S]{40}")
ON_THE_ANSWER = _words(
    r"\b(?:you(?:'ve| have| just)* (?:said|wrote|gave|mentioned|listed|suggested|provided)|your (?:last |previous )?"
    r"(?:answer|code|reply|response|list)|(?:in|step|point|option|number) \d\W*$|(?:first|second|third|last) (?:one|option))"
)
ONLY_NOTED = _words(r"\W*(?:ok(?:ay)?|ready|understood|got it|noted)\W*")
OFFER = _words(
    r"anything else|something else|let me know|feel free|help you|assist you|would you like|do you want|want me to|shall i"
)
ASKING = _words(r"\?|\b(?:please|could you|can you) (?:provide|tell|give|share|specify|confirm)\b")
COMMON = frozenset(
    [
        "what",
        "which",
        "would",
        "could",
        "should",
        "does",
        "with",
        "from",
        "that",
        "this",
        "have",
        "there",
        "about",
        "please",
        "when",
        "where",
    ]
)


def opening(text: str) -> str:
    """The start of a turn, after any thanks or greeting."""
    start = text[:OPENING_CHARS]
    return start[polite.end() :] if (polite := POLITENESS.match(start)) else start


def question_in(reply: str) -> str | None:
    """What the assistant needs to know, if that is how it ends. An offer of more help is no such question."""
    ending = reply[-OPENING_CHARS:]
    sentences = re.split(r"(?<=[.?!])\s+(?=[A-Z])", ending)[len(reply) > len(ending) :]
    asked = [sentence for sentence in sentences if ASKING.search(sentence)]
    needed = [sentence for sentence in asked if not OFFER.search(sentence) or re.match(r"Which|Or ", sentence)]
    return " ".join(" ".join(needed).split()) or None


def leans_on(text: str, earlier: str) -> bool:
    """Whether a request would lose its sense without the one before it."""
    start = opening(text)
    first = re.split(r"(?<=[.?!])\s|\n", start, maxsplit=1)[0]
    if LEANING.search(first) and (not BRINGS_ITS_OWN.search(start) or re.search(r"(?i)\baddition", first)):
        return True
    named = {word.removesuffix("s") for word in re.findall(r"\bthe (?:\w+ )??([a-z]{4,})", start.lower())} - COMMON
    return len(text) < 200 and not named.isdisjoint(
        w.removesuffix("s") for w in re.findall(r"\w+", earlier[:2000].lower())
    )
