"""The entry point for `python -m eval report=SOURCE out=OUT`, with the two paths as arguments."""

import sys
from pathlib import Path

from train.sweeps.report import report
from ucr.runtime.ranks import rank

if __name__ == "__main__":
    source, out = map(Path, sys.argv[1:])
    sys.exit(report(source, out) if rank() == 0 else 0)
