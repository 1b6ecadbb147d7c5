import re
from pathlib import Path

import pytest

from rinr.config import ROLES, Config, flattened, load_config, parse_settings
from rinr.inputs import QUICKSTART
from rinr_core.errors import BadInput
from rinr_core.models.endpoint import EndpointSettings

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", [QUICKSTART, *ROOT.glob("configs/*.yaml")])
def test_shipped_configs_load(path):
    assert load_config(path) != Config()


def test_settings_override_the_file_and_text_stays_text(tmp_path):
    (path := tmp_path / "c.yaml").write_text("train:\n  updates: 3\n  learning_rate: 1e-5\nbudget:\n")
    config = load_config(path, parse_settings(["train.updates=7", "tasks.answer=no", "tools=[a.py, b.py]"]))
    assert (config.train.updates, config.train.learning_rate) == (7, 1e-5)
    assert (config.tasks.answer, config.tools) == ("no", ("a.py", "b.py"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  update: 3", "unknown key 'train.update'. Did you mean 'train.updates'"),
        ("learning_rate: 0.1", "Did you mean 'train.learning_rate'"),
        ("train:\n  group_size: 1", "train.group_size: Input should be greater"),
        ("seed: 1\nseed: 2", "line 2.*given twice"),
        ("a: [", "line 1: not valid YAML"),
        ("- a", "pass --tasks"),
        ("model: gpt2", "model: this is a section, with the keys name"),
        ("splits: {dev: 0.5, test: 0.5}", "less than 1"),
        ("eval: {pass_at: [1, 4], samples: 2}", "pass@4 needs at least 4 samples"),
    ],
)
def test_a_bad_config_is_refused_with_the_remedy(tmp_path, text, message):
    (path := tmp_path / "c.yaml").write_text(text)
    with pytest.raises(BadInput, match=rf"c\.yaml.*{message}"):
        load_config(path)


def test_an_address_that_only_the_judge_completes_makes_no_augmenter():
    shared = {"endpoint.url": "http://127.0.0.1:1/v1", "judge.model": "m"}
    assert not load_config(None, shared).endpoint_of("augmenter")
    assert load_config(None, shared | {"endpoint.model": "m"}).endpoint_of("augmenter")


def test_the_docs_list_every_setting():
    documented = re.findall(r"^\| `([a-z_.]+)` \|", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE)
    shared = {f"{role}.{key}" for role in ROLES if role != "endpoint" for key in EndpointSettings.model_fields}
    assert sorted(documented) == sorted(flattened(Config()).keys() - shared)
