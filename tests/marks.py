"""What some tests need of the machine."""

from pathlib import Path

import pytest

from rinr_core.agent.sandbox import bubblewrap

DATA = Path(__file__).parents[2] / "shared/data"

needs_sandbox = pytest.mark.skipif(bool(bubblewrap.problem()), reason=str(bubblewrap.problem()))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public test data is not beside the checkout")
