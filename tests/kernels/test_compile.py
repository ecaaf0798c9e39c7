import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from .cases import needs_triton

pytestmark = [needs_triton, pytest.mark.slow]

A800_SHARED_BYTES = 163 * 1024  # the most that one thread block may use on sm_80
MULTIPLYING = {"ranges_forward", "ranges_backward", "blocks_forward", "blocks_backward", "step_attend"}
STREAMING = {"deltas", "merge_shares", "add_shares", "step_write", "step_merge"}


def compile_kernels(cache, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), *map(str, arguments)]
    output = subprocess.check_output(command, env=environment | {"TRITON_CACHE_DIR": str(cache)}, text=True)
    reports = [json.loads(line) for line in output.splitlines()]
    assert {report["kernel"] for report in reports} == MULTIPLYING | STREAMING
    return reports


@pytest.mark.parametrize("head_size", [64, 128])
@pytest.mark.parametrize("capability", [80, 90])
def test_bfloat16_uses_tensor_cores_and_spills_nothing(tmp_path, capability, head_size):
    for report in compile_kernels(tmp_path, capability, "bfloat16", head_size):
        assert report["shared"] <= A800_SHARED_BYTES, report
        assert report["spilled"] == 0, report
        assert not report["serialised"], report
        # Only wide, aligned loads are prefetched, so this also shows that the alignment is known.
        assert report["tensor_cores"] == report["prefetches"] == (report["kernel"] in MULTIPLYING), report


def test_float32_is_not_rounded_to_tf32(tmp_path):
    for report in compile_kernels(tmp_path, 80, "float32", 128):
        assert report["shared"] <= A800_SHARED_BYTES, report
        assert not report["tensor_cores"], report
