"""Cut a conversation into episodes, one for each goal, by rules that read English."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from rinr_core.files import digest
from rinr_core.records import Call, Conversation, Episode

VALUE = r"\w+(?:[./+-]\w+)*"
THANKS = re.compile(r"(?:(?:many )?thanks?(?: you| a lot)?|great|perfect|ok(?:ay)?|got it|cheers|[\s,.!])+", re.I)
CORRECTION = re.compile(r"\W*(?:sorry|oops|actually|wait|no[,.]|my (?:mistake|bad)|correction|i meant)", re.I)
REPLACEMENT = re.compile(rf"({VALUE}),? (?:not|instead of|rather than) ({VALUE})", re.I)
DISPUTE = re.compile(
    r"\W*(?:hmm+\W+|no\W+)?(?:are you sure|(?:that|this)(?:'s| is| looks| seems| does| can)\w*(?:'t| not| wrong| off))"
    r"|.*\b(?:check|try|run) (?:it |that )?again\b",
    re.I,
)


@dataclass
class _Goal:
    instruction: str
    calls: list[Call] = field(default_factory=list)
    answer: str = ""

    def start_over(self, instruction: str) -> None:
        """What the assistant did so far answered something else, or was disputed."""
        self.instruction, self.calls, self.answer = instruction, [], ""


def episodes_of(conversation: Conversation) -> Iterator[Episode]:
    goals: list[_Goal] = []
    thanked = False  # what the assistant says to a thank-you is no answer
    for message in conversation.messages:
        text, goal = message.text.strip(), goals[-1] if goals else None
        if message.role == "assistant" and goal and not thanked:
            goal.calls += message.calls
            goal.answer = text
        if message.role != "user" or not text or (thanked := bool(THANKS.fullmatch(text))):
            continue
        if not goal:
            goals.append(_Goal(text))
        elif DISPUTE.match(text):
            goal.start_over(goal.instruction)
        elif CORRECTION.match(text):
            goal.start_over(_corrected(goal.instruction, text))
        elif not goal.calls and (not goal.answer or goal.answer.endswith("?")):
            goal.start_over(f"{goal.instruction} {text}")  # the user goes on, or answers the assistant's question
        else:
            goals.append(_Goal(text))

    identity = digest(conversation.messages)
    for goal in goals:
        yield Episode(
            source=conversation.source,
            conversation=identity,
            instruction=goal.instruction,
            calls=tuple(goal.calls),
            past_answer=goal.answer,
        )


def whole(value: str) -> re.Pattern[str]:
    """Finds a value where it stands by itself: 12 is in "12.0", but not in pRL12, 120, -12 or 12.5."""
    pattern = re.escape(value)
    if number := re.fullmatch(r"(-?\d+)(?:\.(?=\d)(\d*?)0*)?", value):
        pattern = number[1] + (rf"\.{number[2]}0*" if number[2] else r"(?:\.0+)?")
    return re.compile(rf"(?<![\w.-]){pattern}(?!\w|\.\d)", re.I)


def _corrected(instruction: str, correction: str) -> str:
    """A correction of the form "X, not Y" is carried out. Any other is added in the user's words."""
    for new, old in REPLACEMENT.findall(correction):
        if len(parts := whole(old).split(instruction)) == 2:
            return new.join(parts)
    return f"{instruction} {correction}"
