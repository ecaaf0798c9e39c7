"""Compiling the kernels, once for each CPU and version of the source."""

import ctypes
import hashlib
import logging
import os
import shlex
import subprocess
import tempfile
from ctypes import c_float, c_int64, c_void_p
from functools import cache
from pathlib import Path

logger = logging.getLogger(__name__)

FOLDER = Path(__file__).parent
FLAGS = ("-std=c++17", "-O3", "-ffp-contract=fast", "-fno-strict-aliasing", "-fopenmp", "-fPIC", "-shared")
SIGNATURES = {  # p is a pointer, i an int64 and f a float
    "attend": "p",
    "experts": "ppppppiiiiii",
    "gelu_tanh": "ppii",
    "is_bfloat16": "pi",
    "linear": "ppipi",
    "pack": "ppii",
    "panel_width": "",
    "rms_norm": "pppiifi",
    "rotate": "ppppiiiii",
    "sieve": "ppppppiiiifi",
}


def is_available() -> bool:
    return _library_or_none() is not None


def library() -> ctypes.CDLL:
    found = _library_or_none()
    assert found, "ask is_available first"
    return found


@cache
def _library_or_none() -> ctypes.CDLL | None:
    try:
        return compiled_for("native")
    except (OSError, subprocess.CalledProcessError) as error:
        lines = (getattr(error, "stderr", None) or str(error)).splitlines()
        logger.warning(
            "The CPU kernels did not compile (%s), so inference uses plain PyTorch, which is slower. "
            "Install g++, or name a C++ compiler with OpenMP in CXX.",
            next((line for line in lines if "error" in line), lines[0]),
        )
        return None


def compiled_for(architecture: str) -> ctypes.CDLL:
    command = [*shlex.split(os.environ.get("CXX") or "c++"), f"-march={architecture}", *FLAGS]
    # The macros name the compiler and the instructions, so unlike machines can share a home folder.
    digest = hashlib.sha256((_run(*command, "-dM", "-E", "-xc++", os.devnull) + repr(command)).encode())
    for source in sorted([*FOLDER.glob("*.cpp"), *FOLDER.glob("*.h")]):
        digest.update(source.read_bytes())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ucr" / "kernels"
    path = folder / f"{digest.hexdigest()[:16]}.so"
    if not path.exists():
        logger.info("Compiling the kernels for this CPU, once")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _run(*command, *map(str, FOLDER.glob("*.cpp")), "-o", f"{scratch}/{path.name}")
            Path(scratch, path.name).replace(path)
    loaded, types = ctypes.CDLL(str(path)), {"p": c_void_p, "i": c_int64, "f": c_float}
    for name, signature in SIGNATURES.items():
        getattr(loaded, name).argtypes = [types[letter] for letter in signature]
    return loaded


def _run(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
