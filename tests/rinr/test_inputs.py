import shutil

import pytest

from rinr.config import load_config
from rinr.inputs import read_inputs
from tests.support import word_rows, write_jsonl
from tests.templates import tokenizer_of


@pytest.mark.parametrize(
    ("settings", "tokens"),
    [
        ({}, 16 + len("Answer: animal")),
        ({"model.thinking": True}, 4096),
        ({"model.thinking": True, "agent.max_turn_tokens": 99}, 99),
    ],
)
def test_a_thinking_model_gets_room_to_think_even_for_a_choice(tiny, tmp_path, settings, tokens):
    tokenizer_of("smollm3").save_pretrained(model := shutil.copytree(tiny, tmp_path / "model"))
    table = write_jsonl(tmp_path / "words.jsonl", word_rows())
    config = load_config(None, {"tasks.path": str(table), "model.name": str(model), **settings})
    assert read_inputs(config, tmp_path / "run").grounds.limits.max_turn_tokens == tokens
