"""Take secrets, e-mail addresses and home folders out of text, and leave science and code as they are.

Each finder scans for a cheap cue and only then looks around it, a bounded way, so time is linear on any text.
Patterns stay strings until first used, which keeps the import quick.
"""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from pydantic import field_validator

from rinr_core.schema import Record

Span = tuple[int, int]

SHORTEST_REMEMBERED = 6  # a shorter password, such as 1234, would be found all over the data
_PASSES = 4  # a replacement can uncover the start of a neighbour that was glued to it
PLACEHOLDER = r"\[(?:secret|email|private)-\d+\]"
# A JSON escape, a URL escape or a terminal colour ends in a letter or digit, yet a new word starts after it.
_AFTER_ESCAPE = r"(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4})|(?<=%[0-9A-F]{2})|(?<=\[\dm)|(?<=[\[;]\d\dm)"

_regex = cache(re.compile)


class RedactionSettings(Record):
    builtin: bool = True  # keys, passwords, e-mail addresses and home folders
    patterns: tuple[str, ...] = ()  # regular expressions for whatever else is private, such as patient ids
    keep_binary: bool = False  # images and other files from logs that cannot be searched for any of these

    @field_validator("patterns")
    @classmethod
    def _usable(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                if _regex(pattern).search(""):
                    raise ValueError(f"'{pattern}' matches the empty string. Make it ask for at least one character")
            except (re.error, OverflowError) as error:
                raise ValueError(f"'{pattern}' is not a regular expression ({error})") from error
        return patterns


class Redactor:
    """Redacts the texts of one conversation or row, giving the same value the same placeholder throughout."""

    def __init__(self, settings: RedactionSettings) -> None:
        self.settings = settings
        self.counts: Counter[str] = Counter()  # replacements of each kind: secret, email, home, private
        self._numbers: dict[str, dict[str, int]] = {}
        self._secrets: set[str] = set()
        self._lengths: dict[str, set[int]] = {}  # of the secrets, by their first characters

    def __call__(self, text: str) -> str:
        for _ in range(_PASSES):
            if not (found := self._find(text)):
                break
            pieces, done = [], 0
            for start, end, kind in _merged(found):
                pieces += [text[done:start], self._placeholder(kind, text[start:end])]
                done = end
            text = "".join(pieces) + text[done:]
        return text

    def _find(self, text: str) -> list[tuple[int, int, str]]:
        found = []
        if self.settings.builtin:
            for start, end in _secrets(text):
                found.append((start, end, "secret"))
                if end - start >= SHORTEST_REMEMBERED:
                    self._secrets.add(text[start:end])
                    self._lengths.setdefault(text[start : start + SHORTEST_REMEMBERED], set()).add(end - start)
            if self._secrets:
                found += [(*span, "secret") for span in self._repeated_secrets(text)]
            if "@" in text:
                found += [(*span, "email") for span in _emails(text)]
            if "/" in text or "\\" in text or "-" in text:
                found += [(*span, "home") for span in _homes(text)]
        for pattern in self.settings.patterns:
            found += [(*match.span(), "private") for match in _regex(pattern).finditer(text) if match[0]]
        if not found:
            return found
        taken = {at for match in _regex(PLACEHOLDER).finditer(text) for at in range(*match.span())}
        return [(start, end, kind) for start, end, kind in found if start not in taken and end - 1 not in taken]

    def _repeated_secrets(self, text: str) -> Iterator[Span]:
        if len(self._secrets) <= 200:
            for secret in self._secrets:
                yield from ((at, at + len(secret)) for at in _places(secret, text))
            return
        for at in range(len(text)):  # one slow scan now beats a quick scan for each
            for length in self._lengths.get(text[at : at + SHORTEST_REMEMBERED], ()):
                if at + length <= len(text) and text[at : at + length] in self._secrets:
                    yield at, at + length

    def _placeholder(self, kind: str, value: str) -> str:
        self.counts[kind] += 1
        if kind == "home":
            return "~"
        numbers = self._numbers.setdefault(kind, {})
        return f"[{kind}-{numbers.setdefault(value.lower() if kind == 'email' else value, len(numbers) + 1)}]"


def _merged(found: list[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    """Join findings that overlap, so that no part of either is left."""
    merged: list[tuple[int, int, str]] = []
    for start, end, kind in sorted(found, key=lambda finding: (finding[0], -finding[1])):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]), merged[-1][2])
        else:
            merged.append((start, end, kind))
    return merged


def _places(part: str, text: str) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + len(part))


def _before(at: int, pattern: str, text: str, reach: int) -> re.Match[str] | None:
    """The longest match that ends at `at`."""
    return _regex(rf"(?:{pattern})\Z").search(text, max(0, at - reach), at)


# Keys that are known by their shape.

_KEY_SHAPES = (
    r"sk-(?:ant|proj|svcacct|admin|or-v1)-(?=[\w-]{0,99}[A-Z0-9])[\w-]{20,}",  # Anthropic, OpenAI, OpenRouter
    r"(?:sk-|xai-|pplx-|tvly-|hf_|gsk_|r8_|npm_|whsec_|[sr]k_test_|dop_v1_)[A-Za-z0-9]{20,}",
    r"(?:github_pat_|wandb_v1_|lsv2_[a-z]{2}_|nvapi-|GOCSPX-|xapp-\d-|ya29\.)[\w-]{20,}",
    r"AIza[\w-]{35}",  # Google
    r"dapi[0-9a-f]{32}",  # Databricks
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+(?:\.[\w-]+)*",  # JSON Web Tokens; detect-secrets leaves the signature out
)
_PEPTIDE = r"[ACDEFGHIKLMNPQRSTVWY]+"  # AKIA and ASIA, which open AWS keys, are also amino acids
_KEY_CHARACTERS = bytes(
    b"k"[0] if chr(code) in string.ascii_letters + string.digits + "_-." else 0 for code in range(256)
)
_LONG_WORD = b"k" * 20


@cache
def _key_regex() -> re.Pattern[str]:
    # Its other plugins match sequences and hashes, cover only a part of the secret, or take quadratic time.
    from detect_secrets.plugins import aws, discord, github_token, gitlab_token, pypi_token, sendgrid, slack, stripe

    borrowed = (
        *discord.DiscordBotTokenDetector.denylist,
        *github_token.GitHubTokenDetector.denylist,
        *gitlab_token.GitLabTokenDetector.denylist,
        *pypi_token.PypiTokenDetector.denylist,
        *sendgrid.SendGridDetector.denylist,
        *stripe.StripeDetector.denylist,
        slack.SlackDetector.denylist[0],
    )
    shapes = "|".join([*_KEY_SHAPES, *(regex.pattern for regex in borrowed)])
    aws_key = aws.AWSKeyDetector.denylist[0].pattern
    return re.compile(rf"(?:(?<![\w-])|{_AFTER_ESCAPE})(?:(?:{shapes})[\w-]*|{aws_key}\b)", re.ASCII)


# Secrets that are known by what stands before them. These patterns read the text in lower case.

_LINE_BREAK = r"(?:\s|\\{1,4}[nr])"
_SECRET_AFTER = {
    "private key": (
        r"(?s)(?P<value>-----begin (?P<label>[a-z0-9 ]{0,20}private key(?: block)?-----)"
        r"(?:(?:(?!-----).){40,20000}+-----end (?P=label)"
        # A block that was cut off ends with its last line of Base64.
        rf"|(?:{_LINE_BREAK}++(?:proc-type|dek-info|version|comment): [^\n\\]{{0,99}})*+"
        rf"(?:(?:{_LINE_BREAK}|\d{{1,6}}[\t→])*+[a-z0-9+/=]{{16,}}+)++(?:{_LINE_BREAK}[a-z0-9+/=]+(?=\Z|\.\.\.|…))?))"
    ),
    "://": (  # a password, or a token that is the whole login
        r"://(?:[^\s/:\"'\\]{0,99}+:|(?=[\w-]{20,256}@))(?P<value>[^\s/\"'\\]{1,256})@(?=[\w\[${])"
    ),
    "authorization": (
        r"authorization[\\\"'\]]{0,5} ?[:=,] ?[\\\"']{0,4}(?:(?:bearer|basic|token|bot|apikey) +(?=[\w.~+/=:-]{6})"
        r"|(?=[a-z_-]{0,64}\d)(?=[\w.~+/=:-]{16}))(?P<value>[\w.~+/=:-]*[\w=])"
    ),
    "bearer ": r"bearer +(?=[\w.~+/-]{0,64}\d)(?P<value>[\w.~+/=-]{11,}[\w=])",
    "hooks.slack.com": r"hooks\.slack\.com/services/(?P<value>\w+/\w+/\w+)",
    "curl ": r"curl [^\n]{0,200}?(?<= )(?:-u ?|--user )[\"']?[\w.@-]{1,64}:(?P<value>[^\s\"'\\]+)",
}
_NAME_ENDINGS = ("pass", "pwd", "secret", "token", "key")
_SIGN = (
    r"(?:word|wd|phrase)?(?:\\{0,3}[\"']\]?|\*\*)?"
    r"(?P<sign>(?:: ?str)?[ \t]{0,20}(?::=|=>|=(?!=)|:(?!:)(?:\*\*)?)[ \t]{0,20}| is:? | )"
)

# These read the text as it is.

_VALUE = (
    r"(?P<quote>\\{0,3}[\"'`])(?P<quoted>(?![\s,)])[^\n]{1,4096}?)(?<!\\)(?P=quote)"
    # Without quotes it is no call or index, and ends before the next setting or where the script changes.
    r"|(?:\\{0,3}[\"'])?(?![A-Za-z_][\w.]*+[(\[])(?P<bare>(?:(?![&;,][\w ]{1,30}=)[^\s\"'`\\ɐ-\U0010ffff])++)"
)
_PASSWORD_NAME = r"(?i)(?:pass(?:word|wd|phrase)|pwd|(?:db|sql|smtp|mail|ftp|ssh|user|admin)_?pass)$"
_SECRET_NAME = r"(?i)(?:\w_?secret|(?:api|secret|access|account)[ _-]?key|(?:api|auth|access|refresh)[ _-]?token)$"
_DOUBTFUL_NAME = r"[A-Z]_(?:KEY|PASS)$|(?i:token|secret|(?:private|license|auth|subscription|signing)[_-]?key)$"
_STAND_IN = (
    r"(?i:your|xxx|\*\*\*|\.\.\.|example|placeholder|redacted|change.?me|dummy|[_-]here$)"
    r"|^(?:[<\[{]|\$[{(]|\$[A-Za-z_]+$|%[s(]|%\w+%|[~.]{0,2}/[a-z.]+(?:/|$)|[A-Z]+(?:_[A-Z]+)+$|\W*$)"
    r"|^(?i:(?:my|the|test|fake)?[_-]?(?:pass(?:word|wd)?|pwd?|secret|token|(?:api[_-]?)?key)"
    r"|none|null|true|false|empty|str(?:ing)?|secretstr|required|optional|test|postgres|root|admin)$"
)
_VARIABLE = r"[A-Za-z_]+(?:\.[A-Za-z_]\w*)+|[A-Za-z]+(?:_[A-Za-z]+)+_?\d?"
_RANDOM = r"(?=(?:\D*\d){2}|(?=.{20})(?:[^A-Z]*[A-Z]){6})(?=.*[a-zA-F])(?![A-Z]+$)[\w.~+/=:-]{8,}$"
_COMPLAINT = r"(?i)\w+(?:ed|ing)|wrong|(?:in)?(?:correct|valid)|right|weak|strong|secure|safe|fine|long|short|blank|set"


def _secrets(text: str) -> Iterator[Span]:
    narrow = text.encode("ascii", "replace")  # a byte for each character: str.lower() could shift the places
    words = narrow.translate(_KEY_CHARACTERS)
    if words.find(_LONG_WORD) >= 0:
        for word in _regex(_LONG_WORD + b"k*").finditer(words):
            for key in _key_regex().finditer(text, *word.span()):
                if not _regex(rf"{_PEPTIDE}$|.*(?i:x{{8}}|your[_-])").match(key[0]):
                    yield key.span()
    lower = narrow.lower().decode()
    for cue, pattern in _SECRET_AFTER.items():
        if cue in lower:
            for match in _regex(pattern).finditer(lower):
                start, end = match.span("value")
                if cue == "private key" or not _regex(_STAND_IN).search(text[start:end]):
                    yield start, end
    for ending in _NAME_ENDINGS:
        if ending in lower:
            yield from _assigned_secrets(text, _regex(ending + _SIGN).finditer(lower))


def _assigned_secrets(text: str, names: Iterator[re.Match[str]]) -> Iterator[Span]:
    """The values after names such as `password` and `API_KEY`, unless they are code, prose or stand-ins."""
    done = 0
    for match in names:
        sign = match["sign"]
        is_option = "--" in text[max(0, match.start() - 24) : match.start()].rpartition(" ")[2]
        if match.start() < done or (sign == " " and not is_option):
            continue
        if not (after := _regex(_VALUE).match(text, match.end())):
            continue
        if after["quoted"]:
            start, value = after.start("quoted"), after["quoted"]
        else:
            start, value, done = after.start("bare"), after["bare"].rstrip(".,;:)]}>?"), after.end()
        if len(value) < 4 or "..." in after[0] or _regex(_STAND_IN).search(value):
            continue
        name = text[max(0, match.start() - 24) : match.start("sign")].rstrip("\\\"']*")
        end = start + len(value)
        spoken = sign == ": " or (sign.startswith(" is") and name.lower().endswith(("my password", "our password")))
        # After an option or an environment variable, as in quotes, a plain word is not the name of a variable.
        literal = bool(after["quoted"]) or is_option or (sign == "=" and name[-3:].isupper())
        if _is_secret(name, value, literal, ends_statement=spoken and text[end : end + 1] in '.,;\r\n"\\'):
            yield start, end


def _is_secret(name: str, value: str, literal: bool, ends_statement: bool) -> bool:
    """The less a name says, the more its value must look like a secret: `token` is also a word of NLP."""
    if not literal and _regex(_VARIABLE).fullmatch(value):
        return False
    if _regex(_PASSWORD_NAME).search(name):
        is_stated = ends_statement and not _regex(_COMPLAINT).fullmatch(value)
        return literal or is_stated or bool(_regex(r"[\d!@#$%^&*]").search(value))
    if _regex(_SECRET_NAME).search(name):
        return " " not in value and (literal or (len(value) >= 6 and any(map(str.isdigit, value))))
    return bool(_regex(_DOUBTFUL_NAME).search(name) and _regex(_RANDOM).match(value))


# E-mail addresses and home folders.

_LETTER = "A-Za-z0-9À-ÖØ-öø-ɏ"  # not \w, which would take in the sentence where a language has no spaces
_DOMAIN = rf"@(?P<host>(?:[{_LETTER}-]{{1,63}}+\.){{1,8}})(?P<top>[A-Za-z]{{2,24}}+)(?![0-9_(]|\.[A-Za-z_]+\()"
_MAILBOX = (
    rf"(?:(?<![{_LETTER}])|{_AFTER_ESCAPE})(?!(?<=\\)(?:[nrt]|u[0-9a-f]{{4}})|(?<=\[)[\d;]+m)"
    rf"[{_LETTER}](?:[{_LETTER}._+-]|(?<=\b[OoDd])')*+"
)
_SURELY_MAIL = r"(?i)(?:com|org|net|edu|gov)|[a-z]{2}"
_NOT_MAIL = (  # versions, files, services, and the right side of a matrix product
    r"(?i)@(?:v?\d+\.\d|\dx\.|(?:self|np|jnp|tf|torch)\.)"
    r"|.*\.(?:png|jpe?g|gif|svg|webp|pdf|txt|csv|json|js|ts|mt|service|socket|weights?|data|values|real|imag|grad)$"
)


def _emails(text: str) -> Iterator[Span]:
    for domain in _regex(_DOMAIN).finditer(text):
        at = domain.start()
        mailbox = _before(at, _MAILBOX, text, reach=64)
        if not mailbox or mailbox[0] == "git" or _regex(_NOT_MAIL).match(domain[0]):
            continue
        has_real_names = len(mailbox[0]) > 2 and len(domain["host"]) > 3
        is_url_login = _before(at, r"://[^\s/\"'\\,]*", text, reach=360)
        if (has_real_names or _regex(_SURELY_MAIL).fullmatch(domain["top"])) and not is_url_login:
            yield mailbox.start(), domain.end()


_SLASH = r"\\{0,3}/"
_ROOT = rf"(?:(?<![{_LETTER}_.~)\]}}*/\\-])|{_AFTER_ESCAPE}|(?<=\s-[IL])|(?<=://)|(?<=:///)|(?<=:\\/\\/))"
_MOUNT = r"(?:mnt|cygdrive)/[a-z]|[a-z]|var|usr|export|data|nfs|gpfs|lustre|cluster"
_USER = r"(?!(?:Shared|Public|Default|linuxbrew)\b|[\w-]{1,32}\.(?:html?|php)\b)\w(?:[\w.@~-]{0,62}\w)?"
_FULL_NAME = rf"(?:[A-Z][\w.'-]{{0,30}}(?: [A-Z][a-z][\w'-]{{0,30}}){{1,2}}|{_USER})"
_HOME_FOLDERS = (  # what stands before the word, the word, and the user's name
    (rf"{_ROOT}(?:/(?:{_MOUNT}))?{_SLASH}(?<!://)", "home", rf"\d?{_SLASH}{_USER}"),
    (rf"{_ROOT}{_SLASH}(?<!://)", "Users", rf"{_SLASH}{_USER}"),
    (rf"{_ROOT}/(?:{_MOUNT})/", "Users", rf"/{_FULL_NAME}"),
    *(
        (
            rf"(?:(?<![{_LETTER}])|{_AFTER_ESCAPE})[A-Za-z](?::|%3[Aa])(?:\\+|/+)",
            word,
            rf"(?:(\\{{1,8}}+)(?:{_USER}(?: [\w.'-]{{1,30}}){{1,3}}(?=\1)|{_FULL_NAME})|/{{1,2}}{_FULL_NAME})",
        )
        for word in ("Users", "users")
    ),
    # Claude Code names a project's folder after its path, with dashes for the slashes.
    *(
        (rf"(?:(?<![\w)\]}}~-])|{_AFTER_ESCAPE})(?:[A-Za-z]-|-mnt-[a-z])?-", word, r"-\w+")
        for word in ("home", "Users")
    ),
)


def _homes(text: str) -> Iterator[Span]:
    for lead, word, name in _HOME_FOLDERS:
        if word in text:
            for match in _regex(word + name).finditer(text):
                if root := _before(match.start(), lead, text, reach=16):
                    yield root.start(), match.end()


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """JSON-like data with each string changed."""
    if isinstance(value, dict):
        return {key: each_text(inner, change) for key, inner in value.items()}
    if isinstance(value, list):
        return [each_text(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value
