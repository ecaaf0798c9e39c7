"""Quick checks before a run starts: that it has its inputs, and that its parallel layout fits the ranks."""

from train.config import TrainConfig
from ucr.errors import InputError
from ucr.model.sources import is_at_hand, is_preset, locate


def check_layout(config: TrainConfig, ranks: int) -> None:
    for key, size in vars(config.parallel).items():
        if ranks % size:
            raise InputError(
                f"parallel.{key}={size} needs a multiple of {size} ranks, not {ranks}; launch it with "
                f"`torchrun --nproc-per-node {size} -m train ...`, or set parallel.{key}=1"
            )
    if config.trainer.rows_per_step % (rows_at_once := ranks // config.parallel.sp):
        raise InputError(
            f"trainer.rows_per_step={config.trainer.rows_per_step} cannot be shared by {ranks} ranks; "
            f"make it a multiple of {rows_at_once}"
        )
    if config.trainer.fp32_gradients and config.trainer.precision == "bf16" and not config.trainer.zero_stage:
        raise InputError("trainer.fp32_gradients needs trainer.zero_stage=1 or 2; choose one")


def check_means(config: TrainConfig, has_gpu: bool) -> None:
    """Check that a recipe meant for GPUs has its inputs, naming all that are missing before any download."""
    if not config.cluster.gpus:
        return
    missing = []
    if not has_gpu:
        missing.append(f"a GPU (it is meant for {config.cluster.gpus}; cluster.gpus=0 runs it without)")
    if not (config.sources or config.synthetic_pages):
        missing.append("data (data=DIR, from `python -m data_synth`)")
    if missing and not is_at_hand(config.model):
        missing.append(f"the weights ({config.model} is not here yet; or give model=DIR)")
    if missing:
        raise InputError(
            f"{config.name} lacks {' and '.join(missing)}. Add +scale=nano to run it in miniature on a CPU, "
            "or dry_run=true to see its layout and memory"
        )


def check_inputs(config: TrainConfig, setup: str | None) -> None:
    """Check the model and data of a run that will start later or on another machine.

    `setup` is the command that creates them, which an error message names.
    """
    from ucr.dataset.format import read_manifest  # here, because Arrow is slow to import
    from ucr.dataset.sources import locate_dataset

    check_means(config, has_gpu=True)
    try:
        if not is_preset(config.model):
            locate(config.model)  # this also downloads the model once, rather than in every trial
        for source in config.sources:
            read_manifest(locate_dataset(source.path))
    except InputError as error:
        raise InputError(f"{error}. The defaults come from `{setup}`" if setup else str(error)) from None
