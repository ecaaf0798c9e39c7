"""`dry_run=true` builds the model on the meta device and estimates the run's cost. Nothing is written."""

import torch
from accelerate import init_empty_weights
from rich.console import Console
from rich.table import Table

from train.batches import Totals
from train.checkpoints import as_begun, is_recent, read_progress
from train.config import TrainConfig, flatten
from train.costs import PEAK_FLOPS, Arithmetic, estimate_memory, peak_flops
from train.data import TrainingData
from train.engines import engine_name, uses_deepspeed
from train.preflight import check_layout
from train.preparing import adapt_model, choose_weights, take_separator
from train.sieve import Sieve
from train.stream import SampleStream
from ucr.attention.config import AttentionConfig
from ucr.attention.ranges import key_ranges
from ucr.dataset.format import read_manifest
from ucr.dataset.sources import locate_dataset
from ucr.model.adapting import adapt
from ucr.model.base import Model
from ucr.model.config import ModelConfig
from ucr.model.internvl.model import InternVL
from ucr.model.internvl.processor import PROMPT_TOKENS
from ucr.model.loading import load_without_weights, new_model
from ucr.model.sources import is_at_hand, is_preset, read_preset
from ucr.nano.tokenizer import nano_tokenizer
from ucr.settings import build

# These differ from the preset `unlimited` only in their attention, so nothing has to be downloaded.
RELEASED = {
    "deepseek-ai/DeepSeek-OCR": AttentionConfig(rule="full"),
    "baidu/Unlimited-OCR": AttentionConfig(rule="rswa"),
    "baidu/Unlimited-OCR-2": AttentionConfig(rule="srswa", positions="page2d"),
}
HPD_SHAPED = ("PaddlePaddle/HPD-Parsing", "OpenGVLab/InternVL3_5-1B")
PLANNED_SAMPLES = 200  # so many are packed, to estimate how many a row holds
ASSUMED_MFU = 0.3


def meta_model(config: TrainConfig) -> Model:
    source = config.model
    with init_empty_weights(include_buffers=False):
        if source in RELEASED and not is_at_hand(source):
            adapt(model := new_model("unlimited"), RELEASED[source])
        elif source == "hpd" or (source in HPD_SHAPED and not is_at_hand(source)):
            (tokenizer := nano_tokenizer()).add_special_tokens(list(PROMPT_TOKENS))
            model = InternVL(build(ModelConfig, read_preset("hpd"), "preset hpd"), tokenizer, None)
        else:
            model = new_model(source) if is_preset(source) else load_without_weights(source)
        take_separator(model, [read_manifest(locate_dataset(data.path)) for data in config.sources])
        choose_weights(model, config, adapt_model(model, config))
    return model


def dry_run(config: TrainConfig) -> None:
    trainer, parallel = config.trainer, config.parallel
    ranks = config.cluster.gpus or max(parallel.ep, parallel.sp)
    check_layout(config, ranks)
    config = as_begun(config)
    read_progress(config, flatten(config))
    model, zero = meta_model(config), uses_deepspeed(config)
    Sieve(model, config.sieve)  # built only to validate the sieve's config
    if config.eval.every and config.eval.data:
        read_manifest(locate_dataset(config.eval.data))
    has_tokenizer = config.model == "nano" or (is_at_hand(config.model) and not is_preset(config.model))
    data = TrainingData(config, config.sources, keeps_apart=is_recent(config.out))
    outlook = (
        _outlook(model, config, data, ranks)
        if config.sources and has_tokenizer
        else _rough_cost(model, config)
    )
    weights = list(model.parameters())
    memory = estimate_memory(model, config, ranks, zero)
    step_tokens, total = trainer.rows_per_step * config.longest_row, sum(memory.values()) / 1e9

    table = Table(show_header=False, box=None, title=f"{config.name}: dry run", title_justify="left")
    table.add_row("model", f"{config.model}; attention {model.config.decoder.attention}")
    if (decoder := model.config.decoder).forks or decoder.mtp:
        drafts = f"P-MTP of depth {decoder.mtp.depth}" if decoder.mtp else "no draft block"
        table.add_row("output", f"{'forked' if decoder.forks else 'serial'}, {drafts}")
    table.add_row("parameters", f"{sum(x.numel() for x in weights):,}")
    table.add_row("  trained", f"{sum(x.numel() for x in weights if x.requires_grad):,}")
    table.add_row("engine", f"{engine_name(config)}, {trainer.precision}")
    table.add_row(
        "layout", f"ranks {ranks}, SP {parallel.sp}, EP {parallel.ep}; rows at once {ranks // parallel.sp}"
    )
    accumulation = trainer.rows_per_step * parallel.sp // ranks
    table.add_row(
        "a step", f"{trainer.rows_per_step} rows of {config.longest_row:,} tokens, {accumulation} a rank"
    )
    table.add_row(
        "steps", f"{trainer.max_steps:,}, which hold up to {trainer.max_steps * step_tokens:,} tokens"
    )
    for source, found in zip(config.sources, data.sets, strict=True):
        samples = (f"{len(rows):,} {split}" for split, rows in found.samples.items())
        sizes = ", ".join([f"{len(found.pages):,} pages", *samples])
        table.add_row("data", f"{source.path}, weight {source.weight:g}: {sizes}")
    for name, text in outlook.items():
        table.add_row(name, text)
    table.add_row("estimated memory per GPU", f"{total:.2f} GB of {config.cluster.memory_gb:g}")
    for name, size in memory.items():
        table.add_row(f"  {name}", f"{size / 1e9:.2f} GB")

    console = Console(markup=False, highlight=False)
    console.print(table)
    console.print(
        "The memory is an estimate, of tensors alone, with full rows and an even load on the experts."
    )
    if config.sources and not has_tokenizer:
        console.print("The samples were not checked or counted, because the model's tokenizer is not here.")
    if any(x.requires_grad for x in model.encoder.parameters()):
        console.print("It leaves out the activations of an encoder that learns.")
    if total > 0.85 * config.cluster.memory_gb:
        console.print("That may not fit: raise parallel.sp or parallel.ep, or lower trainer.row_tokens.")


def _rough_cost(model: Model, config: TrainConfig) -> dict[str, str]:
    """Estimate GPU-hours without data, assuming that every row is full and every token is supervised."""
    if not config.cluster.gpus or config.is_rl:
        return {}
    arithmetic, trainer = Arithmetic.of(model), config.trainer
    tokens = trainer.max_steps * trainer.rows_per_step * config.longest_row
    flops = tokens * (arithmetic.per_token + arithmetic.per_supervised_token)
    hours = flops / (ASSUMED_MFU * PEAK_FLOPS["A[18]00"]) / 3600
    return {
        "estimated GPU-hours": f"{hours:,.1f} on A800s, at an MFU of {ASSUMED_MFU:.0%}, "
        "without attention, the encoder and any decoding"
    }


def _outlook(model: Model, config: TrainConfig, data: TrainingData, ranks: int) -> dict[str, str]:
    """Pack and validate the first rows as training would, and extrapolate them to the whole run."""
    trainer, decoder = config.trainer, model.decoder
    sets = data.samples(model)
    for samples, _ in sets:
        samples.read(samples.with_most_pages())
    stream = SampleStream(
        model, sets, trainer.row_tokens, trainer.lookahead, config.seed, packs=not config.is_rl
    )
    rows = [stream.next_row()]
    while sum(map(len, rows)) < PLANNED_SAMPLES:
        rows.append(stream.next_row())
    planned, scale = (
        [sample for row in rows for sample in row],
        trainer.max_steps * trainer.rows_per_step / len(rows),
    )
    epochs = [
        scale * sum(x.source == i for x in planned) / len(samples) for i, (samples, _) in enumerate(sets)
    ]

    longest, attention = max(planned, key=len), decoder.config.attention
    sample = sets[longest.source][0].read(longest.index)
    keys = float(key_ranges(attention, decoder.lay_out(sample.prompt, sample.target)).diff().sum()) / len(
        sample
    )
    keys += attention.top_k * attention.block_size if attention.visibility.selects else 0
    flops = (
        scale
        * Arithmetic.of(model).flops(Totals.of(planned), keys)
        * (config.grpo.group if config.is_rl else 1)
    )
    if config.cluster.gpus:
        rate, machine = ranks * PEAK_FLOPS["A[18]00"], f"{ranks} A800"
    else:
        rate, machine = peak_flops(torch.device("cpu"), torch.float32), "this CPU"
    outlook = {
        "epochs": ", ".join(f"{count:,.2f}" for count in epochs),
        "estimated hours": f"{flops / (ASSUMED_MFU * rate) / 3600:,.2f} on {machine}, at an MFU of "
        f"{ASSUMED_MFU:.0%}, without the encoder and any decoding",
    }
    if stream.skipped:
        seen = sum(min(drawn, len(x)) for drawn, (x, _) in zip(stream.state.positions, sets, strict=True))
        outlook["too long"] = f"{stream.skipped:,} of the first {seen:,} samples"
    return outlook
