"""The entry point of `python -m train`, which runs once the config is validated."""

import os

from train.config import TrainConfig
from train.preflight import check_means


def main(config: TrainConfig) -> int:
    # These imports take seconds, so they wait until the config is validated.
    if config.dry_run:
        from train.dry_run import dry_run

        dry_run(config)
        return 0
    # Each step allocates its activations anew. Without huge pages, that takes a fifth of a CPU step.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    import torch

    check_means(config, torch.cuda.is_available())
    from train.loop import train

    return train(config)
