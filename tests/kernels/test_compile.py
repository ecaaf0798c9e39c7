"""Every Triton kernel compiles for the users' GPUs. A new kernel needs a workload in `compile_kernels.py`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

from .cases import needs_triton

pytestmark = [needs_triton, pytest.mark.slow]

# The most shared memory that one thread block may use, by compute capability: A800, RTX 4090 and H100.
SHARED_BYTES = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024}
MULTIPLYING = {"ranges_forward", "ranges_backward", "blocks_forward", "blocks_backward", "step_attend"}
MULTIPLYING |= {"grouped_rows", "grouped_weights", "experts_multiply"}
FOR_EXPERTS = {"grouped_rows", "grouped_weights", "experts_route", "experts_multiply"}


def all_kernels():
    """The jitted functions that no other one calls."""
    source = "".join(path.read_text() for path in (ROOT / "kernels/ucr_kernels").glob("*.py"))
    jitted = re.findall(r"(?s)@triton\.jit.*?\ndef (\w+)", source)
    return {name for name in jitted if not re.search(rf"(?<!def )\b{name}\(", source)}


def compile_kernels(cache, capability, dtype, head_size):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_kernels.py")
    command = [sys.executable, script, *map(str, (capability, dtype, head_size))]
    output = subprocess.check_output(command, env=environment | {"TRITON_CACHE_DIR": str(cache)}, text=True)
    reports = [json.loads(line) for line in output.splitlines()]
    assert {report["kernel"] for report in reports} == all_kernels() - (
        FOR_EXPERTS if head_size == 64 else set()
    )
    for report in reports:
        assert report["shared"] <= SHARED_BYTES[capability], report
    return reports


# sm_89 has the instructions and tiles of sm_80, and differs in its shared memory, which wide heads fill.
@pytest.mark.parametrize(("capability", "head_size"), [(80, 64), (80, 128), (89, 128), (90, 64), (90, 128)])
def test_bfloat16_uses_tensor_cores_and_spills_nothing(tmp_path, capability, head_size):
    for report in compile_kernels(tmp_path, capability, "bfloat16", head_size):
        assert report["spilled"] == 0, report
        assert not report["serialised"], report
        # Only wide, aligned loads are prefetched, so this also shows that the alignment is known.
        assert report["tensor_cores"] == report["prefetches"] == (report["kernel"] in MULTIPLYING), report


def test_float32_fits_the_smallest_gpu_and_is_not_rounded_to_tf32(tmp_path):
    for report in compile_kernels(tmp_path, 89, "float32", 128):
        assert not report["tensor_cores"], report
