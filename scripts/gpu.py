"""Test and measure ucr on a GPU, in stages, and write one JSON report. The same command goes on after a stop.

It needs no network and no installed ucr. Packages that the machine lacks come from `make gpu-bundle`.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tarfile
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

from gpu_stages import STAGES, Stage, judge

ROOT = Path(__file__).resolve().parents[1]
STAGE_SECONDS = 540  # so that a stage and its report fit a command of ten minutes
LOG_CHARACTERS = 6000  # from the end of a stage's output, which the report keeps
CODE = ("benchmarks", "configs", "data_synth", "eval", "kernels", "scripts", "tests", "train", "ucr")


def unpack(bundle: Path) -> list[Path]:
    """The folders of all parts so far. Each is unpacked once, and stays when its archive has gone."""
    unpacked = ROOT / "outputs/gpu/packages"
    for archive in bundle.glob("*.tar.xz"):
        folder, digest = unpacked / archive.name.partition(".")[0], sha256(archive.read_bytes()).hexdigest()
        if not (folder / digest).exists():
            unpacked.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=unpacked.parent) as scratch, tarfile.open(archive) as tar:
                (new := Path(scratch, "new")).mkdir()
                tar.extractall(new, filter="data")
                (new / digest).touch()
                with suppress(FileNotFoundError):
                    folder.rename(Path(scratch, "old"))
                new.rename(folder)
    return sorted(unpacked.glob("*"))


def environment(packages: list[Path], is_rehearsal: bool) -> dict[str, str]:
    paths = [ROOT, ROOT / "kernels", *packages, *filter(None, [os.environ.get("PYTHONPATH")])]
    changes = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}
    changes["PYTHONDONTWRITEBYTECODE"] = (
        ""  # the bundle has no bytecode, and each stage would compile it again
    )
    if is_rehearsal:
        changes |= {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
    return os.environ | changes


def code_digest() -> str:
    """It tells the stages of one report apart that ran before and after a change to the code."""
    files = sorted(
        path for name in CODE for kind in ("py", "yaml") for path in ROOT.glob(f"{name}/**/*.{kind}")
    )
    return sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


def read_result(path: Path) -> Any:
    """Whatever a stage has written, even if it was ended halfway."""
    try:
        if path.suffix == ".jsonl":
            return [json.loads(line) for line in path.read_text().splitlines()]
        if path.suffix == ".json":
            return json.loads(path.read_text())
        suite = ElementTree.parse(path).getroot()[0]
    except (OSError, ValueError, ElementTree.ParseError):
        return None
    faults = {
        f"{case.get('classname')}.{case.get('name')}": (fault.text or "")[-LOG_CHARACTERS // 4 :]
        for case in suite
        for fault in case
        if fault.tag in ("failure", "error")
    }
    return {key: int(suite.attrib[key]) for key in ("tests", "skipped")} | {"failed": faults}


def run(stage: Stage, is_rehearsal: bool, variables: dict[str, str], seconds: float) -> dict[str, Any]:
    """In a process of its own, since after an error in a kernel a process can't use the GPU again."""
    line = f"{stage.command} {stage.on_cpu if is_rehearsal else stage.on_gpu}".strip()
    log = ROOT / f"outputs/gpu/logs/{stage.name}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as folder, log.open("w") as output:
        result, started = Path(folder, stage.result), time.monotonic()
        arguments = [argument.format(result=result, folder=folder) for argument in shlex.split(line)]
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            with suppress(ProcessLookupError):  # with its workers, which would keep the GPU's memory
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return {
            "status": status,
            "exit_code": process.returncode,
            "seconds": round(time.monotonic() - started, 1),
            "command": f"python {line}",
            "code": code_digest(),
            "result": read_result(result),
            "log": log.read_text(errors="replace")[-LOG_CHARACTERS:],
        }


def still_to_run(done: dict[str, Any]) -> list[Stage]:
    """Those that have not run come first, so that a stage that always fails holds up no other."""
    unfinished = [stage for stage in STAGES if done.get(stage.name, {}).get("status") != "passed"]
    return sorted(unfinished, key=lambda stage: stage.name in done)


def read_report(path: Path, is_rehearsal: bool) -> dict[str, Any]:
    if not path.exists():
        return {"rehearsal": is_rehearsal, "targets": [], "stages": {}}
    with suppress(ValueError, KeyError, TypeError):
        report = json.loads(path.read_text())
        if report["rehearsal"] == is_rehearsal and isinstance(report["stages"], dict):
            return report
    kind = "a rehearsal" if is_rehearsal else "a run on a GPU"
    raise ValueError(f"{path} is not the report of {kind}; name another file with --json")


def write_report(path: Path, report: dict[str, Any]) -> None:
    if not report["rehearsal"]:  # whose small sizes on a CPU say nothing about the targets
        report["targets"] = list(judge(report["stages"]))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(report, indent=1) + "\n")
    partial.replace(path)


def has_gpu(variables: dict[str, str]) -> bool:
    probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return subprocess.run([sys.executable, "-c", probe], env=variables, capture_output=True).returncode == 0


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(stage.name for stage in STAGES)
    parser.add_argument("stages", nargs="*", help=f"run these, even if they have passed: {names}")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="end within this time")
    parser.add_argument("--json", type=Path, help="by default outputs/gpu/report.json, or rehearsal.json")
    parser.add_argument("--bundle", type=Path, default=ROOT / "bundle", help="the folder of its parts")
    parser.add_argument("--no-bundle", action="store_true", help="use only the installed packages")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, at small sizes")
    return parser


def main(arguments: list[str] | None = None) -> int:
    started, parser = time.monotonic(), argument_parser()
    args, by_name = parser.parse_args(arguments), {stage.name: stage for stage in STAGES}
    if unknown := [name for name in args.stages if name not in by_name]:
        parser.error(f"there is no stage {unknown[0]}; choose from {', '.join(by_name)}")
    if not args.minutes > 0:
        parser.error("--minutes must be positive")
    path = args.json or ROOT / f"outputs/gpu/{'rehearsal' if args.rehearse else 'report'}.json"
    try:
        report = read_report(path, args.rehearse)
        variables = environment([] if args.no_bundle else unpack(args.bundle), args.rehearse)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    except (tarfile.TarError, EOFError) as error:
        parser.error(f"a part in {args.bundle} is damaged ({error}); copy it again")
    if not (args.rehearse or has_gpu(variables)):
        parser.error(f"{sys.executable} has no torch that finds an NVIDIA GPU; --rehearse runs on the CPU")

    done = report["stages"]
    for count, stage in enumerate([by_name[name] for name in args.stages] or still_to_run(done)):
        left = 60 * args.minutes - (time.monotonic() - started)
        if count and left < 60 * stage.minutes:
            continue
        print(f"{stage.name:16}", end="", flush=True)
        done[stage.name] = {"status": "interrupted"}  # which stays if this process is killed
        write_report(path, report)
        done[stage.name] = found = run(stage, args.rehearse, variables, min(STAGE_SECONDS, left))
        write_report(path, report)
        print(f"{found['status']} in {found['seconds']:.0f} s", flush=True)
        if found["status"] != "passed":
            print(*found["log"].splitlines()[-10:], sep="\n", flush=True)

    for target in report["targets"]:
        verdict = {True: "met", False: "missed", None: "not measured"}[target["met"]]
        print(f"{verdict:14}{target['target']}: {target['measured']}")
    unfinished = [stage.name for stage in still_to_run(done)]
    print(
        f"Wrote {path}.", f"Not passed yet: {', '.join(unfinished)}." if unfinished else "All stages passed."
    )
    return int(any(name in unfinished for name in args.stages or by_name))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running stage is ended too
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
