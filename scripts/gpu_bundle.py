"""Pack the Python packages that `scripts/gpu.py` needs, and that a GPU machine without a network lacks.

They are taken at the versions that are installed here, and built for that machine's Python.
"""

import argparse
import re
import subprocess
import sys
import tarfile
import tomllib
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
MIB = 2**20
# The check's OCR, the typesetter's Chinese and the server. No stage imports them.
UNUSED = {"onnxruntime", "noto-cjk-sans-otc", "fastapi", "uvicorn", "prometheus-client", "python-multipart"}
UNUSED |= {"typst"}
# These must fit the machine's CUDA, and take gigabytes.
NEVER_PACKED = {"torch", "triton"}
# The second part. The first is enough for parsing, decoding and the benchmark of attention.
TRAINING_AND_TESTS = "datasets deepspeed hydra-core peft pytest pytest-xdist hypothesis reportlab".split()  # noqa: SIM905
TRAINING_AND_TESTS += [
    "datatrove",
    "loguru",
    "orjson",
    "universal-pathlib",
]  # to make their pages

Host = Mapping[str, str | None]  # a package's version, or None where it is taken to be new enough


def read_host(path: Path) -> Host:
    """From `pip freeze`, whose lines for local and editable installs have no version."""
    lines = re.findall(r"(?m)^([A-Za-z0-9][\w.-]*)(?:==(\S+))?", path.read_text())
    return {canonicalize_name(name): version or None for name, version in lines}


def lacking(wanted: Iterable[Requirement], host: Host, python: str) -> set[str]:
    """What the host lacks or has in the wrong version, with what that needs in turn."""
    target = {"python_version": python, "python_full_version": f"{python}.0", "sys_platform": "linux"}
    found, queue = set[str](), [(requirement, "") for requirement in wanted]
    while queue:
        requirement, extra = queue.pop()
        name = canonicalize_name(requirement.name)
        if requirement.marker and not requirement.marker.evaluate(target | {"extra": extra}):
            continue
        version = host.get(name)
        if name in host and (version is None or requirement.specifier.contains(version, prereleases=True)):
            continue
        if name in NEVER_PACKED:
            raise SystemExit(f"the GPU machine needs {requirement} of its own, and has {version or 'none'}")
        if name not in found or requirement.extras:
            found.add(name)
            needs = [*map(Requirement, metadata.requires(name) or [])]
            queue += [(need, extra) for need in needs for extra in ("", *requirement.extras)]
    return found


def parts(host: Host, python: str) -> dict[str, set[str]]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    own = [Requirement(line) for line in project["dependencies"]]
    extras = [Requirement(line) for lines in project["optional-dependencies"].values() for line in lines]
    first = lacking((x for x in own if x.name not in {*UNUSED, *TRAINING_AND_TESTS}), host, python)
    second = lacking((x for x in own + extras if x.name in TRAINING_AND_TESTS), host, python)
    return {"parsing": first, "training": second - first}


def pack(names: set[str], archive: Path, python: str, platform: str, with_ucr: bool) -> None:
    with TemporaryDirectory() as scratch:
        site = Path(scratch)
        if names:
            pins = [f"{name}=={metadata.version(name)}" for name in sorted(names)]
            target = ["--target", scratch, "--python-version", python, "--python-platform", platform]
            install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--link-mode=copy"]
            subprocess.run([*install, "--no-deps", *target, *pins], check=True)
        if with_ucr:  # it runs from the checkout, and its results record its version
            version = metadata.version("ucr")
            (info := site / f"ucr-{version}.dist-info").mkdir()
            (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: ucr\nVersion: {version}\n")
        with tarfile.open(archive, "w:xz") as tar:
            for path in sorted(site.iterdir()):
                if path.name != "bin":  # its scripts name this machine's Python
                    tar.add(path, path.name)


def checkout_bytes() -> int:
    listed = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT, text=True)
    return sum(path.stat().st_size for name in listed.split("\0") if (path := ROOT / name).is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", type=Path, default=ROOT / "scripts/gpu_host.txt", help="its `pip freeze`")
    parser.add_argument("--python", default="3.12", help="its Python's version")
    parser.add_argument("--platform", default="x86_64-manylinux_2_28", help="its processor and C library")
    parser.add_argument("--limit-mib", type=float, default=64, help="of the checkout with one part; 0: none")
    parser.add_argument("--out", type=Path, default=ROOT / "bundle")
    args = parser.parse_args()
    if not args.host.is_file():
        parser.error(f"{args.host}: no such file; save the GPU machine's `pip freeze` there")
    if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", args.python):
        parser.error(f"--python {args.python}: give a version such as 3.12; ucr needs 3.11 or newer")
    args.out.mkdir(parents=True, exist_ok=True)
    sizes = []
    for part, names in parts(read_host(args.host), args.python).items():
        archive = args.out / f"{part}.tar.xz"
        pack(names, archive, args.python, args.platform, with_ucr=part == "parsing")
        sizes.append(archive.stat().st_size / MIB)
        print(f"{archive}: {sizes[-1]:.1f} MiB, with {' '.join(sorted(names))}")
    if args.limit_mib:
        checkout = checkout_bytes() / MIB
        print(f"The checkout has {checkout:.1f} MiB, and with both parts {checkout + sum(sizes):.1f} MiB.")
        if checkout + max(sizes) > args.limit_mib:
            raise SystemExit(f"a part does not fit beside it in {args.limit_mib:g} MiB; see --limit-mib")


if __name__ == "__main__":
    main()
