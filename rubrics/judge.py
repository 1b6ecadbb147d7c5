"""The fixed judge: one criterion a request, and never a word about which version made the attempt."""

import asyncio
from collections.abc import Sequence
from functools import partial

from pydantic import Field, field_validator

from rinr_core.errors import Fault
from rinr_core.files import digest, seed_from
from rinr_core.models.endpoint import Endpoint, EndpointSettings, Unanswered
from rinr_core.records import Criterion, Grade, Task
from rinr_core.redaction import RedactionSettings
from rinr_core.schema import Record
from rinr_core.trial_cache import TrialCache
from rubrics.verifier import chat, judging
from rubrics.verifier.attempt import Attempt

HIGH_SCORE, AUDIT_SLOTS = 0.8, 500


class JudgeFault(Unanswered):
    """It has been retried already, and another attempt by the policy would not mend it."""


class Question(Record):
    """One criterion about one attempt."""

    criterion: str
    requests: list[chat.Request]
    bare: chat.Request  # the same without the attempt
    avoid: bool


class HighScorer(Record):
    task: str
    reply: str
    judged: list[tuple[Question, float]]


class JudgeSettings(EndpointSettings):
    votes: int = 1
    max_chars: int = Field(24_000, ge=1000)

    @field_validator("votes")
    @classmethod
    def _has_a_median(cls, votes: int) -> int:
        if votes not in (1, 3):
            raise ValueError("give 1, or 3 for the median of three")
        return votes


def setting_of(task: Task, settings: JudgeSettings) -> judging.Setting:
    assets = {asset.name: asset.sha256 for asset in task.assets}
    return judging.Setting(task.request, task.reference, assets, settings.votes, settings.max_chars)


class Judge:
    def __init__(self, settings: JudgeSettings, redaction: RedactionSettings, role: str = "judge") -> None:
        self.settings, self.endpoint = settings, Endpoint(role, settings, redaction)
        self.id = digest(settings.model_dump(include={"model", "votes", "max_chars"}), judging.RULES, judging.EXAMPLES)
        self.high_scorers: TrialCache | None = None

    def question(self, task: Task, criterion: Criterion, attempt: Attempt) -> Question:
        requests = judging.requests(attempt, setting := setting_of(task, self.settings), **criterion.settings)
        bare = judging.requests(judging.BARE, setting, **criterion.settings)[0]
        avoid = criterion.settings.get("avoid", False)
        return Question(criterion=criterion.name, requests=requests, bare=bare, avoid=avoid)

    async def answer(self, question: Question) -> judging.Verdict:
        exchange = partial(chat.exchange, validate=judging.verdict_of)
        try:
            try:
                votes = await asyncio.gather(*(self.endpoint.converse(asked, exchange) for asked in question.requests))
            except chat.Overflow:
                await self.endpoint.converse(question.bare, exchange)
                return judging.Verdict(0.0, "The attempt does not fit the judge's context.")
        except (chat.Overflow, chat.Unusable, Fault) as error:
            raise JudgeFault(f"the {self.endpoint.role} gave no verdict: {str(error)[:300]}") from error
        return judging.combined(votes, question.avoid)

    def note(self, task: Task, reply: str, grade: Grade, questions: Sequence[Question]) -> None:
        """Keep high scorers for an audit. Later ones take the slots of earlier ones, as cheating is learnt late."""
        if self.high_scorers and grade.reward >= HIGH_SCORE:
            judged = [(q.model_copy(update={"requests": q.requests[:1]}), grade.scores[q.criterion]) for q in questions]
            slot = seed_from(task.id, reply) % AUDIT_SLOTS
            self.high_scorers.put({str(slot): HighScorer(task=task.id, reply=reply, judged=judged)})
