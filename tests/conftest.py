import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """Files that belong to others (released configs, real PDFs), kept outside the repository."""
    folder = os.environ.get("UCR_TEST_DATA")
    if not folder:
        pytest.skip("UCR_TEST_DATA is not set")
    return Path(folder).resolve()
