"""Compiling the kernels, once for each CPU and version of the source."""

import ctypes
import hashlib
import logging
import os
import shlex
import shutil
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
    "sieve": "ppppppppppiiiiiiiifffi",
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
    name = f"{digest.hexdigest()[:16]}.so"
    folder = Path(
        os.environ.get("XDG_CACHE_HOME") or f"{os.environ.get('HOME', '')}/.cache", "ucr", "kernels"
    )
    try:
        loaded = ctypes.CDLL(str(folder.absolute() / name))
    except OSError:  # missing or damaged
        logger.info("Compiling the kernels for this CPU")
        with tempfile.TemporaryDirectory() as scratch:
            _run(*command, *map(str, FOLDER.glob("*.cpp")), "-o", f"{scratch}/{name}")
            loaded = ctypes.CDLL(str(_kept(Path(scratch, name), folder)))
    types = {"p": c_void_p, "i": c_int64, "f": c_float}
    for name, signature in SIGNATURES.items():
        getattr(loaded, name).argtypes = [types[letter] for letter in signature]
    return loaded


def _kept(built: Path, folder: Path) -> Path:
    """Copy the built library into the cache folder and return its path, or the original's if that fails."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            return Path(shutil.copy(built, scratch)).replace(folder.absolute() / built.name)
    except OSError as error:
        logger.warning("The kernels will be compiled at every start (%s); set XDG_CACHE_HOME", error)
        return built


def _run(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
