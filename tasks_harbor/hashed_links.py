"""Stored splits that may leave the machine. A link can hold a user's text, such as a table's `group patient-17`."""

from collections.abc import Iterable, Mapping

from rinr_core.files import digest
from rinr_core.records import Task
from tasks_harbor.splits import links_of

HASHED, HASHED_SPLITS = "hashed ", "hashed-splits.json"


def hashed(splits: Mapping[str, str]) -> dict[str, str]:
    # A link that came from an earlier export is there in both forms, and the plain one has this run's verdict.
    inherited = {link: name for link, name in splits.items() if link.startswith(HASHED)}
    return inherited | {HASHED + digest(link): name for link, name in splits.items() if link not in inherited}


def recognised(splits: Mapping[str, str], tasks: Iterable[Task]) -> dict[str, str]:
    """The splits of those links of the tasks that are stored by their hash."""
    links = (link for task in tasks for link in links_of(task))
    return {link: name for link in links if (name := splits.get(HASHED + digest(link)))}
