"""The model and the pages that these benchmarks share. Neither comes from a file."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from random import Random

import torch
from PIL import Image
from tokenizers import Tokenizer

from ucr.document import Block
from ucr.model.base import Model
from ucr.model.config import ModelConfig
from ucr.model.loading import model_class
from ucr.model.sources import read_preset
from ucr.nano import pages as nano
from ucr.nano.tokenizer import SPECIAL_TOKENS, nano_tokenizer
from ucr.settings import build

A4 = (1191, 1684)  # at 144 dpi
SHEETS = 3  # nano pages whose blocks make one page's target of about 1,000 tokens


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--preset", choices=["unlimited", "nano"], default="unlimited", help="the size")
    parser.add_argument("--json", type=Path, help="save the rows here")
    return parser


def dtype_for(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if device.type == "cuda" else torch.float32


def drawn_model(preset: str, rule: str, device: torch.device, dtype: torch.dtype) -> Model:
    """Build a preset under a rule, with weights drawn on the device. It writes Unlimited-OCR-2's dialect."""
    config = build(ModelConfig, read_preset(preset), f"preset {preset}")
    tokenizer = _tokenizer(config.decoder.vocab_size)
    attention = replace(
        config.decoder.attention, rule=rule, positions="page2d" if rule == "srswa" else "absolute"
    )
    image, page = map(SPECIAL_TOKENS.index, ("<image>", "<PAGE>"))
    decoder = replace(config.decoder, attention=attention, image_token=image, page_token=page, context=2**17)
    torch.manual_seed(0)
    with device:
        model = model_class(config.family)(replace(config, decoder=decoder), tokenizer, None)
    model.reconfigure(model.config_for("unlimited-2"))
    for weight in model.parameters():  # as in a loaded model, the buffers stay in fp32
        weight.data = weight.data.to(dtype)
    if device.type == "cuda":  # the draw in fp32 must not count as the job's memory
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    return model.to(device).eval()


def page(seed: int) -> tuple[Image.Image, list[Block]]:
    """Return an A4 page without a blank tile, and a target of a usual length. The two need not match."""
    rng = Random(seed)
    sheets = [nano.compose(rng) for _ in range(SHEETS)]
    return nano.render(sheets[0]).convert("RGB").resize(A4), [block for sheet in sheets for block in sheet]


def _tokenizer(size: int) -> Tokenizer:
    """Return nano's tokenizer padded with words, so that any token that the model chooses can be decoded."""
    fields = json.loads(nano_tokenizer().to_str())
    vocabulary = fields["model"]["vocab"]
    vocabulary |= {f"word{token}": token for token in range(len(vocabulary), size)}
    return Tokenizer.from_str(json.dumps(fields))
