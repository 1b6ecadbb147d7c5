"""The feedback interpreter. It sees a dialogue and nothing else, and a finding counts only with a true quote."""

from collections.abc import Sequence
from typing import Literal, get_args

from pydantic import BaseModel

from harness_evolution.asking import PROMPTS, ask_model, list_of, object_of, one_of, text_of
from harness_evolution.feedback.dialogue import shown
from harness_evolution.records import Feedback, Finding
from rinr_core.models.endpoint import Endpoint
from rinr_core.records import Message, normalised

MOST_FINDINGS, SENTENCE_CHARS, SHORTEST_QUOTE = 3, 240, 8
SCHEMA = object_of(
    findings=list_of(
        object_of(
            quote=text_of(SENTENCE_CHARS),
            about=one_of(*get_args(Finding.model_fields["about"].annotation)),
            lesson=text_of(SENTENCE_CHARS),
        ),
        0,
        MOST_FINDINGS,
    )
)


class _Reading(BaseModel):
    findings: list[Finding]


async def interpreted(
    endpoint: Endpoint, task: str, dialogue: Sequence[Message], source: Literal["simulated", "real"]
) -> Feedback:
    rules = PROMPTS.get_template("interpreter.jinja").render()
    data, nothing = {"dialogue": shown(dialogue)}, _Reading(findings=[])
    reading = await ask_model(endpoint, rules, data, SCHEMA, _Reading.model_validate, otherwise=nothing)
    replies = [normalised(message.text) for message in dialogue[1:] if message.role == "user"]

    def was_said(quote: str) -> bool:
        return bool(quote) and any(quote == r or (len(quote) >= SHORTEST_QUOTE and quote in r) for r in replies)

    findings = list(dict.fromkeys(reading.findings))[:MOST_FINDINGS]
    true = tuple(finding for finding in findings if was_said(normalised(finding.quote)))
    return Feedback(task=task, source=source, findings=true, unquoted=len(findings) - len(true))
