"""Public logs that are kept outside the project. The counts were taken from their raw records."""

from collections import Counter
from pathlib import Path

import pytest

from tasks_harbor.logs import Skipped, holds_logs, read_logs
from tests.tasks_harbor.logs.samples import said

LOGS = Path(__file__).parents[4] / "shared/data/logs"
pytestmark = pytest.mark.skipif(not LOGS.is_dir(), reason="../shared/data/logs is absent")

TYPED_TURNS = {
    "atif": [1, 1, 1, 0, 1],
    "chatgpt": [58, 3, 2, 5],
    "claude_ai": [10, 1],
    "claude_code": [5, 6, 0, 0, 0, 0, 0, 0, 2, 7],
    "codex": [3, 2, 0],
    "openai_chat": [86, 68, 1, 240],
    "sharegpt": [6, 99, 158],
}


@pytest.mark.parametrize("folder", TYPED_TURNS)
def test_each_file_gives_the_turns_that_were_typed(folder):
    skipped, turns = Skipped(), Counter()
    for conversation in read_logs([LOGS / folder], skipped):
        assert conversation.format == folder.removesuffix("_chat")
        assert not any(message.abandoned for message in conversation.messages)
        turns[conversation.source.partition(":")[0]] += len(said(conversation))
    assert list(turns.values()) == TYPED_TURNS[folder]
    assert set(skipped.counts) <= {"a message on another branch"}


def test_the_other_public_data_holds_no_logs():
    assert [path.name for path in LOGS.parent.iterdir() if holds_logs(path)] == ["logs"]
