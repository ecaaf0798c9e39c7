"""Loading and saving models. Only JSON and safetensors are read; a checkpoint's code is never run."""

import re
from collections.abc import Callable, Iterable
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TypeVar

import torch
from accelerate import init_empty_weights
from huggingface_hub.errors import StrictDataclassError
from torch import nn

from ucr.attention.rules import load_plugins
from ucr.errors import InputError
from ucr.model.adapter_files import locate_base, read_manifest
from ucr.model.adapters import merge_adapter, take_shape
from ucr.model.base import Model
from ucr.model.config import ImageMode, Kernels, ModelConfig
from ucr.model.config_files import FORMAT_VERSION, read_config
from ucr.model.decoder import Decoder
from ucr.model.modes import in_mode
from ucr.model.sources import is_adapter, locate, read_preset
from ucr.model.tokenizer_files import read_tokenizer
from ucr.model.weights import Checkpoint, save_weights
from ucr.nano.tokenizer import nano_tokenizer
from ucr.settings import build
from ucr.store.files import write_json
from ucr.store.outputs import Outputs
from ucr_kernels import resolve_backend

M = TypeVar("M", bound=nn.Module)


def model_class(family: str) -> type[Model]:
    return import_module(f"ucr.model.{family}.model").MODEL


def load_model(
    source: str | Path,
    *,
    device: str | torch.device | None = None,
    dtype: torch.dtype | None = None,
    image_mode: ImageMode | None = None,
    forks: bool | None = None,
    kernels: Kernels = "auto",
    plugins: Iterable[str | Path] = (),
) -> Model:
    """Load a model for parsing, in evaluation mode. A checkpoint's own code is never run.

    `source` is a model's folder, a training run's folder, a hub id with an optional `@revision`, or the name
    of an adapter that ships with ucr, such as `granite-srswa`. An adapter is merged into its base model.

    `device` defaults to CUDA if there is a GPU, and `dtype` to bfloat16 on CUDA and float32 elsewhere.
    `image_mode` chooses how a model of the Unlimited family resizes and tiles a page. `forks` chooses forked
    or serial output, by default as the checkpoint was saved. `kernels` is the attention backend, where `auto`
    is Triton on CUDA and tiled elsewhere. `plugins` are Python files that define attention rules.

    Raises `InputError` if the model cannot be found or read, or if an option does not apply to it.
    """
    load_plugins(plugins)
    target = choose_device(device)
    try:
        resolve_backend(kernels, target)
    except ValueError as error:
        raise InputError(str(error)) from None
    folder = locate(source)
    config = read_config(folder)
    if image_mode and config.views is None:  # so that the refusal does not wait for the weights
        raise InputError(f"{source} has one way to prepare images; leave the image mode out")
    if forks and not config.decoder.forks and config.family != "internvl":
        raise InputError(f"{source} was not trained with forks; leave them off, or train it with them")
    if is_adapter(folder):
        model = load_model(locate_base(folder), device=target, dtype=dtype)
        merge_adapter(model, read_manifest(folder), folder)
        model.eval()
    else:
        model = _load_checkpoint(folder, config, target, dtype)
    if forks is not None and forks != bool(config.decoder.forks):
        model.switch_forks(forks)
    model.decoder.backend = kernels
    return in_mode(model, image_mode)


def _load_checkpoint(
    folder: Path, config: ModelConfig, device: torch.device, dtype: torch.dtype | None
) -> Model:
    family, checkpoint = model_class(config.family), Checkpoint(folder)
    tokenizer = read_tokenizer(folder, config.decoder)
    try:
        model = _allocate(lambda: family(config, tokenizer, folder), device, dtype)
    except StrictDataclassError as error:  # transformers checks the fields of the vision tower
        raise InputError(f"{folder / 'config.json'}: {error}; correct it") from None
    tensors = model.stored_tensors()
    checkpoint.check(tensors, family.unused_tensors)
    checkpoint.load(tensors)
    return model


def load_without_weights(source: str | Path) -> Model:
    """Load a model whose parameters take no memory, to build its prompts and targets."""
    if is_adapter(folder := locate(source)):
        manifest = read_manifest(folder)
        model = load_without_weights(locate_base(folder))
        with init_empty_weights(include_buffers=False):
            take_shape(model, manifest, folder)
        return model
    config = read_config(folder)
    tokenizer = read_tokenizer(folder, config.decoder)
    with init_empty_weights(include_buffers=False):
        return model_class(config.family)(config, tokenizer, folder)


def load_decoder(
    source: str | Path, *, device: str | torch.device = "cpu", dtype: torch.dtype | None = None
) -> Decoder:
    """Load the decoder of a model folder or hub id. Only an adapter needs the encoder and tokenizer too."""
    if is_adapter(folder := locate(source)):
        return load_model(folder, device=device, dtype=dtype).decoder
    config = read_config(folder)
    family, checkpoint = model_class(config.family), Checkpoint(folder)
    decoder = _allocate(lambda: Decoder(config.decoder), choose_device(device), dtype)
    tensors = family.decoder_tensors(decoder)
    # The encoder's tensors may be there or not, but a layer or router that we would ignore is an error.
    layers = re.escape(next(name for name in tensors if "layers." in name).partition("layers.")[0])
    checkpoint.check(tensors, unused=f"{family.unused_tensors}|^(?!{layers}layers)")
    checkpoint.load(tensors)
    return decoder


Decoder.from_pretrained = staticmethod(load_decoder)


def new_model(preset: str) -> Model:
    """Build a preset's architecture with random weights.

    Only nano's tokenizer ships, so a preset that needs another is built only under `init_empty_weights`.
    """
    config = build(ModelConfig, read_preset(preset), f"preset {preset}")
    tokenizer = nano_tokenizer()
    allocates = not nn.LayerNorm(1).weight.is_meta  # a probe that draws no random numbers
    if allocates and tokenizer.token_to_id("<image>") != config.decoder.image_token:
        raise InputError(
            f"the preset {preset} has neither weights nor a tokenizer, and is for dry runs; "
            "name a checkpoint such as baidu/Unlimited-OCR, or nano"
        )
    return model_class(config.family)(config, tokenizer, None)


def save_model(model: Model, folder: Path) -> None:
    with Outputs(folder).write() as staging:
        write_model(model, staging)


def write_model(model: Model, folder: Path) -> None:
    """Write a model's tokenizer, weights and config into an empty folder."""
    model.save_assets(folder)
    save_weights(model.stored_tensors(), folder)
    write_json(folder / "config.json", {"format_version": FORMAT_VERSION, **asdict(model.config)})


def choose_device(name: str | torch.device | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"the device '{name}' is not available here; try cpu") from None
    return device


def _allocate(construct: Callable[[], M], device: torch.device, dtype: torch.dtype | None) -> M:
    """Build a module with uninitialised parameters, so that its weights exist only once."""
    dtype = dtype or (torch.bfloat16 if device.type == "cuda" else torch.float32)
    with init_empty_weights(include_buffers=False):
        module = construct()
    for part in module.modules():
        for name, parameter in part.named_parameters(recurse=False):
            setattr(part, name, nn.Parameter(torch.empty(parameter.shape, device=device, dtype=dtype)))
    return module.to(device).eval()
