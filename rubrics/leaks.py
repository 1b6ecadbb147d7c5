"""Whether a task's instruction or assets single its answer out. Options and look-up tables may hold it."""

import json
import re
from collections.abc import Iterator

from rinr_core.records import Task
from rubrics.verifier.answers import NUMBER, places_of, plain

MAX_ASSET_BYTES, NOTE_BYTES, PASSAGE_CHARS, NEAR = 2**20, 200, 400, 60

_CUE = (
    r"(?:\b(?:answer|solution|correct \w+|right (?:option|choice|one)|expected(?: \w+)?|hint|spoiler)[\"'*]*"
    r" ?(?:[:=]|(?:is|was|should be|will be)\b:?)|\byou should (?:get|find|obtain))\s*(?:it(?:'s| is) )?[\"'*`(\[ ]*"
)
CUE, CUED = re.compile(_CUE + r"(?=[\w+-])", re.IGNORECASE), re.compile(_CUE + r"\Z", re.IGNORECASE)
MARK = r"(?:\(|\[|<-+ ?)(?:correct|right|answer|true)\b|[\u2713\u2714\u2705]"
MARKED = re.compile(rf"[\"'*` ]*(?:{MARK})", re.IGNORECASE)
BEFORE_A_RIVAL = re.compile(r"[\"'*`}\])% ]*(?:[,;|/\t]|(?:or|vs|versus|and)\b)", re.IGNORECASE)
AFTER_A_RIVAL = re.compile(r"(?:[,;|/\t]|\b(?:or|vs|versus|and)|(?:\n|\s\()\W*\w?[.)-]|\n[*-])[\"'*`{\[( ]*\Z", re.I)
TELLING_NAME = re.compile(r"(?i)(?:^|[\W_])(?:answers?|solution|expected|ground.?truth|gold)(?:[\W_]|$)")


def stands_in_request(task: Task) -> bool:
    return bool(task.reference and places_of(task.reference, task.instruction))


def leak(task: Task, extractive: bool = False) -> str | None:
    """In an `extractive` set of tasks, picking the answer out of the text is the work."""
    options = [option for c in task.rubric if c.check == "choice" for option in c.settings["options"]]
    if reference := task.reference:
        if _is_cued(reference, task.instruction, options):
            return "its instruction marks the answer"
        if not extractive and not options and _stands_alone(reference, task.instruction):
            return "its instruction holds the answer, and no rival to it"
    expected = {_bare(c.settings["expected"]) for c in task.rubric if c.outcome and c.settings.get("expected")}
    for asset in task.assets:
        with asset.open() as file:
            text = file.read(MAX_ASSET_BYTES).decode(errors="replace")
        stem = asset.name.rpartition("/")[2].rpartition(".")[0]
        if _bare(text) in expected or (reference and _is_a_note(reference, asset.name, text, options)):
            return f"{asset.name} gives the answer away"
        if reference and len(task.assets) == 1 and not options and plain(stem) == plain(reference):
            return f"the name {asset.name} gives the answer away"
    return None


def _is_a_note(reference: str, name: str, text: str, options: list[str]) -> bool:
    if not places_of(reference, text):
        return False
    has_rivals = len(text) > NOTE_BYTES or text.strip().count("\n") > 1
    return (
        plain(text) == plain(reference)
        or _is_cued(reference, text, options)
        or (bool(TELLING_NAME.search(name)) and not has_rivals)
    )


def _is_cued(reference: str, text: str, options: list[str]) -> bool:
    """Worked examples and tables give several answers. One alone is this task's."""
    places = list(_surroundings(reference, text))
    if len(reference) == 1 and reference.isalpha():  # as a word, "a" is no option
        places = [(before, after) for before, after in places if not re.match(r" +[a-z]", after)]
        if options and re.search(rf"(?im)^\W*{reference}[.)].*(?:{MARK})", text):
            return True
    cued = sum(bool(CUED.search(before)) and not BEFORE_A_RIVAL.match(after) for before, after in places)
    return (0 < cued == len(CUE.findall(text))) or any(MARKED.match(after) for _, after in places)


def _stands_alone(reference: str, text: str) -> bool:
    if len(reference) < 4 or NUMBER.fullmatch(reference) or len(text) > PASSAGE_CHARS + len(reference):
        return False  # it may be there by chance, or in a passage that is to be searched
    places = list(_surroundings(reference, text))
    return bool(places) and not any(AFTER_A_RIVAL.search(b) or BEFORE_A_RIVAL.match(a) for b, a in places)


def _surroundings(value: str, text: str) -> Iterator[tuple[str, str]]:
    return ((text[max(0, start - NEAR) : start], text[end : end + NEAR]) for start, end in places_of(value, text))


def _bare(value: object) -> str:
    return "".join((value if isinstance(value, str) else json.dumps(value)).split())
