"""`python -m train`, once its keys are checked."""

import os

from train.config import TrainConfig
from train.preflight import check_means


def main(config: TrainConfig) -> int:
    # Imported once the config is checked, as they take seconds.
    if config.dry_run:
        from train.dry_run import dry_run

        dry_run(config)
        return 0
    # A step's activations are new memory each time, and on a CPU small pages make that a fifth of the step.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    import torch

    check_means(config, torch.cuda.is_available())
    from train.loop import train

    return train(config)
