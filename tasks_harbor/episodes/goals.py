"""Which turns of a conversation serve one goal, and the instruction that they add up to."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from rinr_core.conversations import LogMessage
from rinr_core.episodes import FOLDED_IN, Kind, Said
from rubrics.verifier.answers import places_of
from tasks_harbor.episodes import turns
from tasks_harbor.episodes.workspace import touches_files

MAX_CONTEXT_CHARS, MAX_CONTEXT_GOALS = 40_000, 4
QUOTED_CHARS = 40  # a line this long that the assistant wrote first is a piece of its answer
INLINE_CHARS = 160
SENTENCE = re.compile(r"(?!\d).*\b(?:is|are|am|have|has|it's|i'm|i'd|meant|want|need|like)\b.*", re.IGNORECASE)


@dataclass
class Goal:
    said: list[Said]
    request: str
    end: int  # its last message's number
    earlier: list[str] = field(default_factory=list)  # the instructions that it leans on
    points: list[str] = field(default_factory=list)
    settled: int = 0  # the turn since which the person has changed and disputed nothing
    replies: list[str] = field(default_factory=list)
    answer_turn: int = 0
    has_calls: bool = False
    in_files: bool = False
    follows: bool = False  # another goal

    @property
    def instruction(self) -> str:
        listed = "".join("\n- " + point.replace("\n", "\n  ") for point in self.points)
        order = " (where two points differ, the later one holds)" if len(self.points) > 2 else ""
        return f"{self.request}\n\nAlso{order}:{listed}" if listed else self.request

    def add(self, said: Said, question: str | None) -> None:
        text = self._without_quotes(said.text)
        if said.kind == "correction" and (corrected := _carried_out(self.request, text)):
            self.request, text = corrected, ""
        self.said.append(said._replace(text=text))
        if said.kind != "assent":
            self.settled, self.answer_turn = said.turn, 0
        if not text or said.kind not in FOLDED_IN:
            return
        stands_alone = SENTENCE.fullmatch(text) if len(text) < INLINE_CHARS else "\n" not in text
        if (
            stands_alone
            and not self.points
            and len(self.request + text) < 2 * INLINE_CHARS
            and "\n" not in self.request
            and self.request.endswith((".", "?", "!"))
        ):
            self.request += f" {text}"
        elif question and not stands_alone:
            self.points.append(f'To "{question}": {text}')
        else:
            self.points.append(text)

    def _without_quotes(self, text: str) -> str:
        recent = "\n".join(self.replies[-3:])
        lines = text.split("\n")
        quoted = [len(bare := line.strip("> \t\"'")) >= QUOTED_CHARS and bare in recent for line in lines[:2000]]
        return "\n".join(line for at, line in enumerate(lines) if at >= len(quoted) or not quoted[at]).strip()


def goals_of(messages: Sequence[LogMessage], redact: Callable[[str], str]) -> list[Goal]:
    goals: list[Goal] = []
    last: LogMessage | None = None  # the assistant's, since the person last spoke
    listening = False  # what the assistant says to a thank-you is no answer
    for turn, message in enumerate(messages, 1):
        goal = goals[-1] if goals else None
        if message.abandoned:
            continue
        if message.role == "assistant" and goal and listening:
            last, goal.end = message, turn
            goal.replies.append(message.text)
            goal.answer_turn = turn
            goal.has_calls |= bool(message.calls)
            goal.in_files |= any(map(touches_files, message.calls))
        if message.role != "user":
            continue
        text = message.text.strip()
        question = _question(last)
        if not (
            listening := bool(turns.opening(text) or message.attachments or (question and text[:2].lower() == "ok"))
        ):
            continue
        said = Said(turn, _kind(text, goal, last, question) if goal else "request", text)
        if goal and said.kind != "request":
            if said.kind == "requirement" and any(given.content is None for given in message.attachments):
                # What came before is a whole task by itself, and this turn would make it need a lost file.
                goals.append(goal := replace(goal, said=list(goal.said), points=list(goal.points)))
            goal.add(said, question and redact(question))
            if said.kind == "dispute" and (wishes := turns.wishes_in(text)):
                goal.add(Said(turn, "requirement", wishes), None)
            goal.end = turn
        else:
            offer = turns.question_in(last.text, offers=True) if last and turns.AGREES.match(text) else None
            earlier = [] if turns.GIVES_UP.match(text) else _leant_on(text, goal, bool(offer))
            if offer and "?" not in text:
                text = f'To "{redact(offer)}": {text}'
            goals.append(Goal([said], text, turn, earlier, settled=turn, follows=bool(goal)))
        last = None
    return goals


def _kind(text: str, goal: Goal, last: LogMessage | None, question: str | None) -> Kind:
    start = turns.opening(text)
    if not start or turns.ASSENT.fullmatch(start):
        return "assent" if text else "clarification"
    if turns.GIVES_UP.match(start):
        return "request"
    if turns.DISPUTE.match(start) or (last and not last.calls and not question and _contradicts(start, goal)):
        return "dispute"
    if turns.CORRECTION.match(start):
        return "correction"
    asks = turns.QUESTION.match(start)
    if last is None and not goal.replies and asks and goal.request.endswith("?"):
        return "request"
    if last is None or last.calls:  # the person goes on, or breaks in on the work
        return "clarification" if question or not goal.replies else "requirement"
    if question and not (asks and not turns.leans_on(text)) and not turns.NEW_WORK.match(start):
        return "clarification"
    if goal.in_files:
        return "request"  # the finished work is in the files, which the next task starts from
    if turns.FAULT.search(start) and (not asks or turns.leans_on(text)):
        return "fault"
    if asks or turns.NEW_WORK.match(start) or turns.ON_THE_ANSWER.search(start):
        return "request"
    if turns.WISH.search(start.split("\n")[0]) or (turns.CHANGE.match(start) and not turns.BRINGS_ITS_OWN.match(start)):
        return "requirement"
    return "assent" if turns.takes_leave(start) else "request"


def _contradicts(start: str, goal: Goal) -> bool:
    if goal.in_files or not turns.CONTRADICTS.match(start) or turns.INTENT.search(start):
        return False
    if any(places_of(old, goal.request) for _, old in turns.REPLACEMENT.findall(start)):
        return False
    # Of something that was to be made, "it should be shorter" is a wish.
    return "?" in goal.request or bool(turns.QUESTION.match(goal.request)) or len(goal.replies[-1]) < turns.SHORT_CHARS


def _question(last: LogMessage | None) -> str | None:
    for call in last.calls if last else ():
        if isinstance(asked := call.arguments.get("questions"), list):
            return " ".join(str(one.get("question", "")) for one in asked if isinstance(one, dict))
    return turns.question_in(last.text) if last and not last.calls else None


def _leant_on(text: str, previous: Goal | None, answers_it: bool) -> list[str]:
    if not previous:
        return []
    # After the assistant has had to ask, the details that the person gave hold for what follows.
    carries_on = (
        answers_it or previous.in_files or (previous.has_calls and (len(previous.said) > 1 or bool(previous.earlier)))
    )
    if not carries_on and not turns.leans_on(text, previous.request, "".join(previous.replies[-1:])):
        return []
    chain = [*previous.earlier, previous.instruction]
    # The first sets the subject, long ones hold pasted material, and the last is what the request follows.
    between = [earlier for earlier in chain[1:-1] if len(earlier) > 1000 and not previous.in_files]
    kept = [chain[0], *between[2 - MAX_CONTEXT_GOALS :], chain[-1]] if len(chain) > 1 else chain
    while sum(map(len, kept)) > MAX_CONTEXT_CHARS:
        del kept[0]
    return kept


def _carried_out(request: str, correction: str) -> str | None:
    """The request with a correction of the form "X, not Y" made in it, if that is all that the correction says."""
    if len(correction) > INLINE_CHARS or not (pairs := turns.REPLACEMENT.findall(correction)):
        return None
    rest = turns.REPLACEMENT.sub("", turns.CORRECTION.sub("", correction, count=1))
    if re.sub(r"(?i)\b(?:i|meant|mean|use|it|is|s|was|should|be|make|that|please|and|the|sorry)\b|\W", "", rest):
        return None
    for new, old in pairs:
        if len(places := places_of(old, request)) != 1:
            return None
        request = request[: places[0][0]] + new + request[places[0][1] :]
    return request
