"""Fixtures for routing by meaning. No default test downloads the sentence encoder."""

import zlib

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache

from rinr_core import meaning
from rinr_core.harness import words_of


def _stem_counts(text):
    return np.bincount([zlib.crc32(word[:4].encode()) % 4096 for word in words_of(text) or [""]], minlength=4096)


@pytest.fixture
def stem_encoder(monkeypatch):
    """Texts are as near as the first four letters of their words make them."""
    monkeypatch.setattr(meaning, "_vector", lambda text: meaning._unit(_stem_counts(text)))
    meaning._centre.cache_clear()
    yield
    meaning._centre.cache_clear()


@pytest.fixture
def real_encoder():
    if not all(try_to_load_from_cache(meaning.ENCODER, f, revision=meaning.REVISION) for f in meaning.ENCODER_FILES):
        pytest.skip("the sentence encoder is not downloaded; `scripts/bench scoping` does that")
