import subprocess
import sys
import sysconfig

import pytest
import torch

from ucr_kernels import Ranges, Selection, attention, dispatch, resolve_backend

from .cases import INTERPRETER, needs_triton

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


@pytest.fixture(autouse=True)
def forget_the_cuda_backend():
    def forget():
        dispatch._accelerator_backend.cache_clear()
        dispatch._lacking_build_tools.cache_clear()

    forget()
    yield
    forget()


@needs_triton
def test_auto_follows_the_device():
    assert resolve_backend("auto", CPU) == "tiled"
    assert resolve_backend("auto", CUDA) == "triton"
    assert resolve_backend("reference", CUDA) == "reference"


def test_without_triton_auto_warns_and_an_explicit_choice_fails(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert [resolve_backend("auto", CUDA) for _ in range(2)] == ["tiled", "tiled"]
    assert caplog.text.count("slower tiled backend") == 1
    with pytest.raises(ValueError, match="needs Triton"):
        resolve_backend("triton", CUDA)


@needs_triton
def test_triton_on_the_cpu_needs_the_interpreter(monkeypatch):
    resolve_backend("triton", CUDA)  # Triton must be imported before the variable changes
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="TRITON_INTERPRET=1"):
        resolve_backend("triton", CPU)


@needs_triton
@pytest.mark.parametrize(
    ("tools", "named", "cause"),
    [
        (["gcc", "Python.h"], None, None),
        (["cc-13", "Python.h"], "cc-13", None),
        (["Python.h"], None, "no C compiler"),
        (["gcc", "Python.h"], "cc-13", "CC='cc-13' is not found"),
        (["clang"], None, "no Python.h"),
    ],
)
def test_missing_build_tools_are_named_before_any_launch(monkeypatch, tmp_path, caplog, tools, named, cause):
    pytest.importorskip("triton")  # before the variable changes
    for variable in ("TRITON_INTERPRET", "CC", "CPATH", "C_INCLUDE_PATH"):
        monkeypatch.delenv(variable, raising=False)
    for name in tools:
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    if named:
        monkeypatch.setenv("CC", named)
    assert resolve_backend("auto", CUDA) == ("tiled" if cause else "triton")
    if cause:
        assert cause in caplog.text
        with pytest.raises(ValueError, match=cause):
            resolve_backend("triton", CUDA)


@pytest.mark.slow
def test_the_tiled_backend_does_not_import_triton():
    script = (
        "import sys, torch, ucr_kernels as u; x = torch.ones(1, 1, 4, requires_grad=True);"
        "u.attention(x, x, x, u.Ranges(torch.tensor([[[0, 1]]]))).sum().backward();"
        "assert 'triton' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def call(q=(1, 2, 4), kv=(8, 2, 4), bounds=(((0, 8),),), starts=(0, 4), index=((1,),), dtype=None, **options):
    selection = Selection(torch.tensor(starts), 4, torch.tensor(index), torch.zeros(len(index), 1))
    qkv = (torch.ones(shape, dtype=dtype) for shape in (q, kv, kv))
    return attention(*qkv, Ranges(torch.tensor(bounds)), selection, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backend": "flash"}, "unknown attention backend 'flash'"),
        ({"kv": (8, 2, 5)}, "q must be"),
        ({"q": (1, 3, 4)}, "3 query heads"),
        ({"q": (2, 2, 4)}, "2 queries but ranges for 1"),
        ({"bounds": [[0, 8]]}, "bounds must be"),
        ({"bounds": [[[0, 9]]]}, "ends at 9"),
        ({"bounds": [[[-1, 8]]]}, "starts at -1"),
        ({"bounds": [[[3, 3], [5, 4]]]}, "query 0 has only empty ranges"),
        ({"starts": [0, 5]}, "inside the 8 keys"),
        ({"starts": [0, 3]}, "ascending and disjoint"),
        ({"index": [[2]]}, "index must lie in -1..1"),
        ({"index": [[0, 1]]}, "starts, index and bias must be"),
        ({"index": [[0], [1]]}, "a selection for 2"),
        pytest.param({"backend": "triton", "dtype": torch.float64}, "use 'tiled'", marks=INTERPRETER),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        call(**change)


def test_no_queries():
    k = torch.ones(8, 2, 4)
    assert attention(k[:0], k, k, Ranges(torch.zeros(0, 1, 2, dtype=torch.long))).shape == (0, 2, 4)
