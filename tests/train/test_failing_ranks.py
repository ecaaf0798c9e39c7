"""One rank's failure ends them all. A rank that hung would be ended by SIGALRM, and have the code -14."""

import json
import signal
from pathlib import Path

import pytest

from support import python

pytestmark = pytest.mark.slow

CODES = {
    "memory": [1, 1, 1],
    "in-eval": [1, 1, 1],
    "disk": [1, 1, 2],
    "killed": [1, 1, -signal.SIGKILL],
    "shared": [2, 2, 2],
    "slow-save": [143, 143, 143],
}


def test_no_rank_outlives_a_failure_or_leaves_during_the_save(tmp_path):
    done = python(Path(__file__).with_name("failing_ranks.py"), *CODES, cwd=tmp_path)
    logs = {file.stem: file.read_text() for file in tmp_path.glob("*.log")}
    assert json.loads(done.stdout.splitlines()[-1]) == CODES | {"saved before any exit": True}, logs
    assert "CUDA out of memory" in logs["memory.2"]
    assert "error: a full disk" in logs["disk.2"]
    assert all("rank 2 has ended early" in logs[f"{fault}.0"] for fault in ("memory", "disk", "killed"))
    assert all(logs[f"shared.{rank}"].endswith("error: a damaged page\n") for rank in range(3))
    assert not any("ended early" in logs[f"slow-save.{rank}"] for rank in range(3))
