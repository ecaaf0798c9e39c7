"""Record the machine on which benchmarks run: its device, its compiler and its packages' versions."""

import argparse
import os
import platform
import shutil
from importlib import metadata
from pathlib import Path

import torch

from benchmarks.limits import bandwidth
from benchmarks.timing import hardware_name
from ucr.model.loading import choose_device
from ucr.store.files import write_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, required=True)
    args, device = parser.parse_args(), choose_device(None)
    names = sorted({distribution.name for distribution in metadata.distributions()} - {None})
    found = {
        "hardware": hardware_name(device),
        "read_gb_per_second": round(bandwidth(device) / 1e9),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "c_compiler": os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"),  # for Triton
        "packages": " ".join(f"{name}=={metadata.version(name)}" for name in names),
    }
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        found |= {
            "cuda": torch.version.cuda,
            "capability": f"sm_{properties.major}{properties.minor}",
            "memory_gib": round(properties.total_memory / 2**30, 1),
        }
    write_json(args.json, found)


if __name__ == "__main__":
    main()
