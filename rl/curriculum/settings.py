"""The `curriculum` section of the config."""

from pydantic import Field

from rinr_core.schema import Record
from rl.settings import TrainSettings
from rubrics.verifier.chat import TRIES

SAMPLES = 4  # rollouts of each task in a probe
MOST_REPLIES = 2 * TRIES  # of the augmenter, for one variant


class CurriculumSettings(Record):
    probe: float = Field(0.2, ge=0, le=1)  # as a share of the stage's training rollouts
    variants: int = Field(32, ge=0)

    @property
    def asked_of_model(self) -> int:
        return -(-self.variants // 2)

    def probed_tasks(self, train: TrainSettings) -> int:
        return int(self.probe * train.updates * train.groups * train.group_size / SAMPLES)
