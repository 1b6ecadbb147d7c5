"""Executable checks. Standard library only: every task package carries this file and runs it as its verifier.

A check takes the attempt and its criterion's settings, and says whether the criterion is met.
"""

import json
import re
import sys
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ANSWER_LINE = re.compile(r"^[ \t*#]*(?:final )?answer[ \t*]*:", re.IGNORECASE | re.MULTILINE)
NUMBER = re.compile(r"(?<![\w.])[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?")


class Attempt(NamedTuple):
    reply: str | None  # None if the agent did not finish
    calls: Sequence[Mapping[str, Any]]  # {"tool", "arguments"} of each call that ran


def stated_answer(reply: str | None) -> str:
    """What follows the last "Answer:", or else the whole reply."""
    return ANSWER_LINE.split(reply or "")[-1].strip()


def plain(text: str) -> str:
    """Text without the case, spacing, quotes and full stop that do not change an answer."""
    spaced = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return spaced.lstrip(" *`\"'").rstrip(" *`\"'.") or spaced


def numbers_in(text: str) -> list[float]:
    text = text.replace("\u2212", "-").replace("$", "")
    return [float(found.replace(",", "")) for found in NUMBER.findall(text)]


def chosen(answer: str, options: Sequence[str]) -> str | None:
    """The one option that an answer names. Naming several is naming none."""
    text, named = _spaced(answer), []
    # Longest first, so that "not spam" is not also "spam".
    for option in sorted(options, key=len, reverse=True):
        if plain(option) == plain(answer):
            return option
        # A lone letter counts only where it leads, as in "B) ...": elsewhere it may be a word.
        is_letter = len(option) == 1 and option.isalpha()
        edges = (r"^\(?", r"[.):]") if is_letter else (r"(?<![\w-])(?<!\d[.,])", r"(?![\w-]|[.,]\d)")
        text, count = re.subn(re.escape(_spaced(option)).join(edges), " ", text)
        named += [option] * bool(count)
    negated = re.search(r"\b(?:no|non|not|never|neither)\b|n't\b", text)
    return named[0] if len(named) == 1 and not negated else None


def _spaced(text: str) -> str:
    """Plain text in which non-toxic, non_toxic and non toxic are the same."""
    return re.sub(r"(?<=[^\W\d])[-_](?=[^\W\d])", " ", plain(text))


def answer(attempt: Attempt, *, expected: str) -> bool:
    return plain(stated_answer(attempt.reply)) == plain(expected)


def number(attempt: Attempt, *, expected: float, tolerance: float = 0.0) -> bool:
    found = set(numbers_in(stated_answer(attempt.reply)))
    return len(found) == 1 and abs(found.pop() - expected) <= tolerance * (1 + 1e-9)


def choice(attempt: Attempt, *, expected: str, options: Sequence[str]) -> bool:
    return chosen(stated_answer(attempt.reply), options) == expected


def tool_used(attempt: Attempt, *, tool: str, arguments: Mapping[str, Any] | None = None) -> bool:
    def matches(given: Mapping[str, Any]) -> bool:
        return all(name in given and plain(str(given[name])) == plain(str(v)) for name, v in (arguments or {}).items())

    return any(call["tool"] == tool and matches(call["arguments"]) for call in attempt.calls)


def reply_format(attempt: Attempt, *, pattern: str) -> bool:
    return attempt.reply is not None and re.search(pattern, attempt.reply) is not None


CHECKS: dict[str, Callable[..., bool]] = {
    "answer": answer,
    "number": number,
    "choice": choice,
    "tool_used": tool_used,
    "format": reply_format,
}


def grade(rubric: Sequence[Mapping[str, Any]], attempt: Attempt) -> dict[str, Any]:
    scores = {c["name"]: float(CHECKS[c["check"]](attempt, **c["settings"])) for c in rubric}
    return {
        "scores": scores,
        "reward": sum(c["weight"] * scores[c["name"]] for c in rubric) / sum(c["weight"] for c in rubric),
        "passed": all(scores[c["name"]] == 1 for c in rubric if c["outcome"]),
    }


def verify(rubric_file: Path, work: Path, reward_file: Path) -> None:
    """Grade the files that an agent left in its working folder, and write Harbor's reward file."""
    reply, log = (
        path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None
        for path in (work / "reply.txt", work / "calls.jsonl")
    )
    try:
        entries = [json.loads(line) for line in (log or "").split("\n") if line.strip()]
        calls = [{"tool": entry["tool"], "arguments": dict(entry["arguments"])} for entry in entries]
    except (ValueError, KeyError, TypeError):
        calls = []  # the agent's own mess earns nothing, but does not leave the trial ungraded
    result = grade(json.loads(rubric_file.read_text(encoding="utf-8")), Attempt(reply and reply.strip(), calls))
    reward_file.parent.mkdir(parents=True, exist_ok=True)
    reward_file.write_text(json.dumps({"reward": result["reward"], "passed": float(result["passed"])}))


if __name__ == "__main__":
    verify(*map(Path, sys.argv[1:]))
