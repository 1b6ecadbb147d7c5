"""What a typed turn does, by rules that read English. They look at its opening only: the rest may be pasted text."""

import re

OPENING_CHARS, SHORT_CHARS, TERSE_CHARS = 400, 200, 60
VALUE = r"\w+(?:[./+-]\w+)*"


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("'", "['\u2019]"), re.IGNORECASE)


_OBJECT = r"(?:(?: (?!(?:can|could|please|also|now|what|how|why|but)\b)\w+(?:'\w+)?){1,9}+)"
_POLITE = (
    rf"(?:many )?thanks?(?: you)?(?: (?:so|very) much| a lot| again)?(?: for{_OBJECT})?"
    r"|great|perfect|awesome|cool|ok(?:ay)?|alright|got it|cheers|i see|i understand|you too|take care|###stop###"
    r"|hi(?: there| again)?|hello|hey(?: there)?|(?:good)?bye|have a \w+ day"
    rf"|(?:i )?(?:really )?appreciate{_OBJECT}|no(?=, that's all)|that(?:'s| is| was| will be) (?:all|it){_OBJECT}?"
    r"|(?:that|this|it)(?:'s| is| was| sounds| looks) (?:really |very )?(?:helpful|great|perfect|good|right|correct)"
    r"|(?:that|this|it) work(?:s|ed)"
)
# Only as a phrase of its own: "Great Britain" and "perfect numbers" are no thanks.
POLITENESS = _words(rf"(?:(?:{_POLITE})(?=\s*(?:[,.!\n]|$|thank))|[\s,.!])++")
SMALL_TALK = _words(
    r"(?:who (?:are|made|created|built) you|(?:what is|what's|tell me) (?:up|your name)|how are you|test)\W*"
)
ASSENT = _words(
    r"(?:(?:(?:go ahead|proceed)(?: with (?:it|that|this|the)(?: \w+){0,2})?|yes|yeah|yep|sure|please|go on|continue"
    r"|do it|i confirm|sounds good|thanks?(?: you)?)\b|[\s,.!])++"
)
AGREES = _words(r"(?:yes|yeah|yep|sure)\b")
DISPUTE = _words(
    r"\W*(?:(?:hmm+|no|sorry|but)\W+)*(?:are you sure|wrong\b|incorrect\b|you(?:'re| are) wrong"
    r"|(?:that|this|your answer)(?:'s| is| looks| seems| does| can)\w*(?:'t| not| wrong| incorrect| off)"
    r"|(?:\w+\W+){0,3}(?:check|try|run) (?:it |that )?again\W*$|i (?:get|got|expected) \W?\d"
    # The person gives an answer of their own. That is no more the truth than the assistant's was.
    r"|(?:i think )?the (?:right |correct )?(?:answer|result) (?:is|was|should be)\b"
    rf"|(?:(?:no|nope|actually|hmm+|i think)\W+)+(?:it|that)(?:'s| is| should be| must be) \W?{VALUE}\W*(?:not .*)?$)"
)
# After an answer to a question, these bring the person's own answer, unless they say what the person wants.
CONTRADICTS = _words(r"\W*(?:no[,.!]|nope|actually|(?:i think )?(?:it|that|there) (?:should|must) be\b)")
INTENT = _words(
    r"\b(?:i(?:'d)? (?:meant|mean|want\w*|need\w*|asked|said|like)|use|instead|also)\b"
    r"|^\W*(?:\w+\W+)?(?:in|for|with|as|only|make|give|just)\b"
)
DOUBT = _words(
    r"(?:\b(?:hmm+|no|not|sorry|but|are|you|sure|that|this|it|is|s|does|doesn|isn|can|t|be|looks?|seems?|right|wrong"
    r"|incorrect|off|please|check|try|run|again|my|our|notes?|says?|otherwise|i|get|got|think|the|answer)\b|[\W\d])*+"
)
CORRECTION = _words(
    r"\W*(?:sorry|oops|actually|wait|no[,.]|not the|my (?:mistake|bad)|correction|i meant"
    r"|i(?:'m afraid i)? wasn't clear)"
)
GIVES_UP = _words(r"(?:\W*\w+)?\W*(?:forget (?:that|it|about)|never ?mind|scratch that)\b")
REPLACEMENT = _words(rf"({VALUE}),? (?:not|instead of|rather than) ({VALUE})")
FAULT = _words(
    r"(?:\bnot|n't) (?:work|display|render|compil|run|show)\w*|\b(?:(?:is|are) (?:blank|broken|missing|cut off)"
    r"|(?:get|got|gives?|throws?|raises?) (?:me )?(?:an? |the |this )(?:\w+ )?\w*error|traceback|still (?:fail|broken))"
)
_LEAD_IN = r"\W*(?:(?:now|and|also|please|just|ok|then|can you|could you|let's|lets)\W+)*"
CHANGE = _words(
    rf"{_LEAD_IN}(?:add|make (?:it|them|the|this|that)|use|change|remove|drop|replace|rename|restrict|keep|include"
    r"|shorten|round|sort|put|move|only|don't|do not|without|shorter|longer|return the)\b"
)
NEW_WORK = _words(rf"{_LEAD_IN}(?:generate|create|write|explain|describe|summari[sz]e|translate|tell me|give me)\b")
WISH = _words(r"\b(?:should|must|too\W*$)")
QUESTION = _words(r"\W*(?:(?:and|but|so|ok)\W+)?(?:what|how|why|when|where|which|who|is|are|does|do(?! not))\b")
TAKES_LEAVE = _words(
    r"i(?:'ll| will) (?:\w+ )?(?:try|get back|be in touch|reach out|contact|do that|let you)[^.?!]*[.!]?"
)
LEANING = _words(
    r"^\W*(?:and|but|also|so|now|then|in addition|(?:what|how) about|what if|let's|lets)\b|\bthat(?:\W*$| (?:is|was)\b)"
    r"|\b(?:it|its|this|these|those|them|they|both|above|previous|again|instead|same|also|additionally|another|other"
    r"|then|new \w+s|example|(?:the|that) (?:\w+ )?(?:code|texts?|content|answers?|output|results?|data|list|table))\b"
)
BRINGS_ITS_OWN = _words(r".{0,80}?\b(?:this|these|following)\b[^\n.?]{0,160}[:;?]\s*\S[\s\S]{40}")
HANDS_OVER = _words(r"[\w, ]{0,30}\b(?:study|read) (?:the following|this)(?: \w+)?(?:\W*\n|.*\bok\b)")
ON_THE_ANSWER = _words(
    r"\b(?:you(?:'ve| have| just)* (?:said|wrote|gave|mentioned|listed|suggested|provided)"
    r"|your (?:last |previous )?(?:answer|code|reply|response|list)|(?:code in|step|point|option) \d\W*$"
    r"|(?:first|second|third|last) (?:one|option))"
)
OFFER = _words(r"(?:any|some)thing else|let me know|feel free|(?:help|assist) you|would you like|you want|shall i")
ASKING = _words(r"\?|\b(?:please|could you|can you) (?:provide|tell|give|share|specify|confirm)\b")
PERSONAL = _words(r"\b(?:you|your|i|me|we)\b")
COMMON = frozenset(
    re.findall(
        r"\w+",
        "what which would could should does with from that this have there about please when where how why who can "
        "you the and for are is in of to do an on me my it be or as at by tell give explain work between difference",
    )
)


def opening(text: str) -> str:
    """The start of a turn, after any thanks or greeting."""
    start = text[:OPENING_CHARS]
    return start[polite.end() :] if (polite := POLITENESS.match(start)) else start


def takes_leave(start: str) -> bool:
    """Whether a turn says what the person will do, and nothing after that but thanks."""
    leave = TAKES_LEAVE.match(start)
    return leave is not None and len(start) < SHORT_CHARS and not opening(start[leave.end() :])


def wishes_in(dispute: str) -> str:
    """The parts of a dispute that say what the person wants, without what they say of the answer."""
    clauses = re.split(r"(?<=[.!?;])\s+|\n|(?<=wrong)[,:] ", dispute[:2000])
    return " ".join(c for c in clauses if not DISPUTE.match(c) and (INTENT.search(c) or CHANGE.match(c)))


def question_in(reply: str, offers: bool = False) -> str | None:
    """What the assistant asks the person at the end of a reply. The questions of a quiz that it wrote are not that."""
    ending, is_short = reply[-OPENING_CHARS:], len(reply) <= SHORT_CHARS
    if "?" not in ending and "lease" not in ending:
        return None
    sentences = re.split(r"(?<=[^\d][.?!])\s+(?=[A-Z\d])|\n\n", ending)[len(reply) > len(ending) :]
    asked = [sentence for sentence in sentences if ASKING.search(sentence)]
    if not is_short and not any(map(PERSONAL.search, asked)):
        return None
    needed = [text for text in asked if offers or not OFFER.search(text) or re.match(r"Which|Or |\d", text)]
    return " ".join(" ".join(needed).split()) or None


def leans_on(text: str, earlier: str = "", reply: str = "") -> bool:
    """Whether a request would lose its sense without the one before it, to which `reply` was given."""
    start = opening(text)
    # After its first clause, "it" may well stand for something in the request itself.
    clause = re.split(r"(?<=[.?!])\s|\n|(?<=\w)\W+and (?:how|what|why|its)\b", start, maxsplit=1)[0]
    if LEANING.search(clause) and (not BRINGS_ITS_OWN.match(start) or "addition" in clause.lower()):
        return True
    if len(text) > SHORT_CHARS or not earlier:
        return False
    named = _stems(" ".join(re.findall(r"\bthe (?:\w+ )??([a-z]{4,})", start.lower())))
    before = _stems(earlier[:2000])
    return bool(named & (before | _stems(reply[:2000])) or (len(text) < TERSE_CHARS and _stems(start) & before))


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s") for word in set(re.findall(r"[^\W\d]{2,}", text.lower())) - COMMON}
