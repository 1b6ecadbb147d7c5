"""The most that one cycle's search can take, for a dry run to show."""

from harness_evolution.acceptance import REGRESSION_GROUPS
from harness_evolution.race import FINAL_TASKS, SCREEN_TASKS
from harness_evolution.rig import TASKS_A_GROUP
from harness_evolution.search import WATCHED_AN_EDIT
from harness_evolution.settings import EvolveSettings
from harness_evolution.survey import PANELS_SCOUTED


def most_rollouts(settings: EvolveSettings, dev_tasks: int, largest_group: int, skills: int) -> int:
    largest_group = min(largest_group, TASKS_A_GROUP)

    def pairs(groups: int) -> int:
        return 2 * min(groups * largest_group, dev_tasks)

    on_train = settings.candidates * (WATCHED_AN_EDIT + 2 * SCREEN_TASKS + FINAL_TASKS) + settings.dialogues
    on_train += PANELS_SCOUTED * settings.survey
    sequential = 2 * settings.pairs * largest_group if settings.temperature else pairs(settings.pairs)
    on_dev = 2 * dev_tasks if settings.acceptance == "mean" else sequential + 2 * pairs(REGRESSION_GROUPS)
    return settings.steps and settings.steps * (on_train + on_dev) + skills * pairs(settings.attribution)
