"""What the commands share: Hydra, ranks, worker processes and W&B. `import ucr` never loads it."""

import sys
from pathlib import Path


def forget_working_folder() -> None:
    """Remove the working folder from `sys.path`.

    `python -m` searches it first, so a user's `eval.py` or `train.py` would be taken for ours.
    """
    here, ours = Path.cwd(), Path(__file__).resolve().parents[2]
    if here != ours:
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
