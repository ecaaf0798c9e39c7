"""Which packages travel. Packing them needs a package index, and is rehearsed by hand (docs/gpu.md)."""

from importlib import metadata

import pytest

from gpu_bundle import UNUSED, parts, read_host
from support import ROOT, python

USUAL = read_host(ROOT / "scripts/gpu_host.txt")


def test_a_package_travels_if_the_host_lacks_it_or_has_another_version(tmp_path):
    freeze = (
        "# a comment\ntorch==2.11.0+cu130\nTransformers==5.17.0\nPyYAML==6.0.3\nrich @ file:///rich\n-e ./x\n"
    )
    (tmp_path / "freeze").write_text(freeze)
    first, second = parts(USUAL | read_host(tmp_path / "freeze"), "3.12").values()
    assert {"transformers", "tokenizers", "pydantic-core"} <= first
    assert {"deepspeed", "hjson", "datasets"} <= second and not first & second
    assert not (first | second) & {"torch", "pyyaml", "rich", "pygments", "wandb", "paddleocr", *UNUSED}


def test_too_old_a_torch_is_refused():
    with pytest.raises(SystemExit, match=r"needs torch>=2\.10 of its own, and has 2\.9\.1"):
        parts(USUAL | {"torch": "2.9.1"}, "3.12")


@pytest.mark.slow
def test_the_stages_import_nothing_that_is_left_behind(tmp_path):
    left = {*UNUSED, "wandb", "paddleocr", "paddlex", "rapidocr", "submitit", "opencv-contrib-python"}
    modules = [name for name, owners in metadata.packages_distributions().items() if left & {*owners}]
    assert "onnxruntime" in modules
    stages = ", ".join(f"benchmarks.released.{name}" for name in ("decoding", "parsing", "training"))
    program = f"import sys; sys.modules.update(dict.fromkeys({[*modules, 'noto_cjk_sans_otc']})); "
    python("-c", program + f"import {stages}, benchmarks.attention, benchmarks.environment", cwd=ROOT)
