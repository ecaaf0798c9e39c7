"""Only the tests marked `cuda` may see a GPU. Two ranks would share it through NCCL, which fails."""

import shlex
import subprocess

import pytest

from support import ROOT, python

PROBE = """
import os
import pytest

def test_unmarked():
    pass

@pytest.mark.cuda
def test_marked():
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3"
    assert "TRITON_INTERPRET" not in os.environ
"""


def test_a_process_that_a_test_launches_sees_no_gpu():
    assert subprocess.check_output(["printenv", "CUDA_VISIBLE_DEVICES"], text=True) == "\n"


@pytest.mark.slow
def test_with_a_gpu_only_the_marked_tests_run_and_triton_compiles(tmp_path):
    conftest = (ROOT / "tests/conftest.py").read_text()
    (tmp_path / "conftest.py").write_text(conftest + "torch.cuda.is_available = lambda: True\n")
    (tmp_path / "test_probe.py").write_text(PROBE)
    imports = ["-o", f"pythonpath={shlex.join(map(str, [ROOT / 'tests', ROOT / 'scripts', ROOT]))}"]
    done = python("-m", "pytest", "-rp", "--cuda", *imports, cwd=tmp_path, CUDA_VISIBLE_DEVICES="3")
    assert "PASSED test_probe.py::test_marked" in done.stdout
    assert "1 passed, 1 deselected" in done.stdout
