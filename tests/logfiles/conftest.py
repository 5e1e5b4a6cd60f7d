import os
from pathlib import Path

import pytest


@pytest.fixture
def open_bandit():
    """The Open Bandit Dataset's sample of Thompson sampling, which is not part of the project."""
    if not (directory := os.environ.get("OPEN_BANDIT_DIR")):
        pytest.skip("OPEN_BANDIT_DIR does not name a folder with thompson-men.csv")
    return Path(directory, "thompson-men.csv")
