import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # read when Triton is imported
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# A core for each test process, which the commands that tests launch inherit.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Files that belong to others (released configs, real PDFs), kept outside the repository."""
    folder = os.environ.get("UCR_TEST_DATA")
    if not folder:
        pytest.skip("UCR_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
