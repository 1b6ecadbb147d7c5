"""Which version a new conversation gets. A new one passes the gate, serves as a canary, and only then goes live."""

import math
import random
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from rinr.report import read_summary
from rinr.serving.records import Gate, Lesson, Release, Standing
from rinr.serving.settings import ServeSettings
from rinr.serving.workspace import Conflict, Workspace
from rinr_core.models.policies import START

# A canary is rolled back when so much trouble would have this chance at the live version's rate.
UNLIKELY = 0.01
USUAL_TROUBLE, USUAL_CONVERSATIONS = 0.1, 10  # what is assumed of the live version before it has a record
COMPARED = 200  # of its latest conversations


class Tally(NamedTuple):
    conversations: int
    troubled: int


@dataclass
class Releases:
    workspace: Workspace
    settings: ServeSettings

    def __post_init__(self) -> None:
        with self.workspace.transaction():
            if not self.workspace.all(Release):
                final = read_summary(self.workspace.run).final
                weights = None if final.policy == START else f"{self.workspace.run.policies.name}/{final.policy}"
                self.workspace.put(
                    Release(
                        number=1, weights=weights, harness=final.harness, standing="live", why="the run's final agent"
                    )
                )

    @property
    def live(self) -> Release:
        return next(release for release in self.workspace.all(Release) if release.standing == "live")

    @property
    def canary(self) -> Release | None:
        return next((release for release in self.workspace.all(Release) if release.standing == "canary"), None)

    def drawn(self) -> Release:
        return (random.random() < self.settings.canary and self.canary) or self.live

    def tally(self, number: int) -> Tally:
        since = self.workspace.release(number).made
        answered = (
            c for c in self.workspace.latest_conversations(since) if c.version == number and c.troubled is not None
        )
        latest = [bool(c.troubled) for c in islice(answered, max(COMPARED, self.settings.canary_conversations))]
        return Tally(len(latest), sum(latest))

    def submit(self, weights: str | None, harness: str, gate: Gate, lesson: Lesson | None = None) -> Release:
        with self.workspace.transaction():
            refusal = gate.refusal
            if self.canary or {gate.against, lesson.parent if lesson else gate.against} != {self.live.number}:
                refusal = refusal or "a version was promoted, tried or rolled back while this one was being made"
            release = Release(
                number=len(self.workspace.all(Release)) + 1,
                weights=weights,
                harness=harness,
                standing="refused" if refusal else "canary",
                why=refusal or "it passed the gate",
                cycle=lesson.number if lesson else None,
                gate=gate,
            )
            self.workspace.put(release)
        return release

    def promote(self, number: int, why: str = "a person promoted it") -> None:
        with self.workspace.transaction():
            release, live = self.workspace.release(number), self.live
            if release.standing in ("refused", "live"):
                raise Conflict(f"Version {number} is {release.standing}, and so cannot be promoted.")
            if (canary := self.canary) and canary != release:
                self._stand(canary, "rolled back", f"version {number} was promoted in its place")
            self._stand(live, "former", f"version {number} replaced it")
            self._stand(release, "live", why, replaced=live.number)

    def roll_back(self, number: int, why: str = "a person rolled it back") -> None:
        with self.workspace.transaction():
            release = self.workspace.release(number)
            if release.standing == "live" and release.replaced:
                if canary := self.canary:
                    self._stand(canary, "rolled back", f"it was measured against version {number}")
                self._stand(self.workspace.release(release.replaced), "live", f"version {number} was rolled back")
            elif release.standing != "canary":
                raise Conflict("Only a canary can be rolled back, or a live version that has replaced another.")
            self._stand(release, "rolled back", why, replaced=None)

    def review_canary(self, number: int) -> None:
        """After each answer and each opinion of a version."""
        if not (canary := self.canary) or canary.number != number:
            return
        (count, troubled), live = self.tally(number), self.tally(self.live.number)
        usual = (live.troubled + USUAL_TROUBLE * USUAL_CONVERSATIONS) / (live.conversations + USUAL_CONVERSATIONS)
        record = f"{troubled} of its {count} conversations went badly, against {live.troubled} of {live.conversations}"
        if _chance_of_at_least(troubled, count, usual) <= UNLIKELY:
            self.roll_back(number, record)
        elif count >= self.settings.canary_conversations:
            self.promote(number, record)

    def _stand(self, release: Release, standing: Standing, why: str, **more: Any) -> None:
        self.workspace.put(release.model_copy(update={"standing": standing, "why": why, **more}))


def _chance_of_at_least(hits: int, tries: int, rate: float) -> float:
    def log_chance(k: int) -> float:
        return math.log(math.comb(tries, k)) + k * math.log(rate) + (tries - k) * math.log1p(-rate)

    return sum(math.exp(log_chance(k)) for k in range(hits, tries + 1))
