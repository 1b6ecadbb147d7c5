"""The marks by which a benchmark's authors ask that no model is trained on it."""

import re

CANARY = re.compile(
    r"canary(?: guid| string)?\W{1,3}[\w:-]*[0-9a-f]{8}-[0-9a-f]{4}|never (?:to )?appear in training", re.I
)


def has_canary(text: str) -> bool:
    lowered = text.lower()
    return ("canary" in lowered or "in training" in lowered) and CANARY.search(text) is not None
