"""`python -m ucr.runtime.torchrun` is torchrun, with time for the ranks to finish their step and save.

torchrun passes SIGTERM on, and kills the ranks 30 seconds later. Only the newest releases of torch have an
option for that time.
"""

from signal import Signals

from torch.distributed.elastic.multiprocessing.api import PContext, SignalException
from torch.distributed.run import main

SAVE_SECONDS = 570  # scripts/train.sbatch has Slurm send the signal 600 seconds before the time limit

_close = PContext.close


def close(ranks: PContext, death_sig: Signals | None = None, timeout: int = 30) -> None:
    """Close the ranks, giving them time to save after a signal.

    If a rank has failed there is no signal to pass on, and nothing will be saved.
    """
    _close(ranks, death_sig, max(timeout, SAVE_SECONDS) if death_sig else timeout)


if __name__ == "__main__":
    PContext.close = close  # type: ignore[method-assign, assignment]
    try:
        main()
    except SignalException as stop:  # the ranks have saved and said so
        raise SystemExit(128 + stop.sigval) from None
