"""A rubric from the whole collaboration, by rules. It says what the person asked for, never what the answer is."""

import re
from collections.abc import Iterator

from rinr_core.episodes import Episode
from rinr_core.records import Aspect, Criterion
from rubrics.construction import judged
from rubrics.verifier.judging import DOES_THE_TASK
from rubrics.verifier.reward import JUDGE

MAX_POINTS = 8
QUOTED_CHARS = 400
OF_METHOD = re.compile(r"\b(?:use|using|instead|without|don't|do not|via|method)\b", re.IGNORECASE)
WANTS_GROUNDS = re.compile(r"\b(?:why|verify|validate|prove|proof|cite|sources?|calculate|derive|check)\b", re.I)


def rubric_of(episode: Episode) -> tuple[Criterion, ...]:
    points = list(_points(episode))[-MAX_POINTS:]
    return with_outcome(episode, [*points, *_evidence(episode), *_artifacts(episode)])


def with_outcome(episode: Episode, criteria: list[Criterion]) -> tuple[Criterion, ...]:
    """Put the request itself first, weighing as much as all else, and add the checks that code can make."""
    asked = tuple(said.turn for said in episode.said if said.kind in ("request", "clarification", "correction"))
    rest = [*criteria, *_named_files(episode)]
    weight = max(1.0, sum(criterion.weight for criterion in rest))
    turns = asked or (episode.said[0].turn,)
    return (judged("request", DOES_THE_TASK, weight=weight, outcome=True, aspect="scope", turns=turns), *rest)


def _points(episode: Episode) -> Iterator[Criterion]:
    for said in episode.said:
        aspect: Aspect = "method" if OF_METHOD.search(said.text[:QUOTED_CHARS]) else "scope"
        name, turns = f"{said.kind} in turn {said.turn}", (said.turn,)
        if said.text and said.kind in ("correction", "requirement"):
            question = f'It follows this, unless the task later takes it back: "{_quoted(said.text)}"'
            yield judged(name, question, aspect=aspect, turns=turns)
        elif said.text and said.kind == "fault":
            question = f'It has the kind of fault that was found in an earlier attempt: "{_quoted(said.text, 150)}"'
            settings = {"question": question, "avoid": True}
            yield Criterion(name=name, check=JUDGE, settings=settings, weight=0.5, aspect="artifacts", turns=turns)


def _evidence(episode: Episode) -> Iterator[Criterion]:
    asked = (episode.said[0].turn,)
    doubted = tuple(said.turn for said in episode.said if said.kind == "dispute")
    if episode.work.checks:
        question = "It checks its work by running it where it can, and says what it could not check."
        yield judged("checks its work", question, weight=0.5, aspect="method", turns=episode.work.checks)
    if episode.tools:
        question = "Its facts come from the results of its tools, and none is made up."
        yield judged("grounded", question, weight=0.5, aspect="evidence", turns=doubted + episode.call_turns or asked)
    elif doubted or WANTS_GROUNDS.search(episode.said[0].text[:QUOTED_CHARS]):
        question = "It shows the steps or sources behind its conclusion, so that a reader can check it."
        yield judged("grounded", question, weight=0.5, aspect="evidence", turns=doubted or asked)


def _artifacts(episode: Episode) -> Iterator[Criterion]:
    if written := episode.work.written:
        question = "The work is done in the files, not only described, and nothing unrelated is changed."
        yield judged("done in the files", question, weight=0.5, aspect="artifacts", turns=(written[0][1],))
    elif re.search(r"```\w|<antArtifact", episode.past_answer) and not episode.work.used:
        question = "Any code that it gives is complete, and would run as it stands."
        yield judged("working code", question, weight=0.5, aspect="artifacts", turns=(episode.answer_turn,))


def _named_files(episode: Episode) -> Iterator[Criterion]:
    """A new file is owed only if the person named it."""
    had = {asset.name for asset in episode.work.assets} | set(episode.work.missing)
    for name, turn in episode.work.written:
        if name not in had and re.search(rf"(?<![\w/.-])(?:/app/)?{re.escape(name)}(?![\w/-])", episode.instruction):
            turns = (*(said.turn for said in episode.said if name in said.text), turn)
            yield Criterion(
                name=f"makes {name}",
                check="file",
                settings={"path": name},
                weight=0.5,
                outcome=True,
                aspect="artifacts",
                turns=turns,
            )


def _quoted(text: str, most: int = QUOTED_CHARS) -> str:
    line = " ".join(text[: 2 * most].split())
    return line if len(line) <= most else line[:most].rpartition(" ")[0] + " ..."
