import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from .cases import needs_triton

pytestmark = [needs_triton, pytest.mark.slow]

A800_SHARED_BYTES = 163 * 1024  # the most that one thread block may use on sm_80
KERNELS = {"forward", "backward_queries", "backward_ranges", "backward_blocks"}


@pytest.mark.parametrize(
    ("capability", "dtype", "head_sizes"),
    [("80", "bfloat16", ["64", "128"]), ("90", "bfloat16", ["64", "128"]), ("80", "float32", ["128"])],
)
def test_kernels_compile(tmp_path, capability, dtype, head_sizes):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), capability, dtype, *head_sizes]
    output = subprocess.check_output(
        command, env=environment | {"TRITON_CACHE_DIR": str(tmp_path)}, text=True
    )
    reports = [json.loads(line) for line in output.splitlines()]
    assert {report["kernel"] for report in reports} == KERNELS
    for report in reports:
        assert report["shared"] <= A800_SHARED_BYTES, report
        # For float32, tensor cores would mean that the products were rounded to TF32.
        assert report["tensor_cores"] == (dtype == "bfloat16"), report
