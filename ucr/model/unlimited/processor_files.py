"""The files from which other loaders learn how to turn a page and an instruction into a prompt."""

import json
from typing import Any

from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

from ucr.model.base import Model
from ucr.model.tokenizer_files import tokenizer_files
from ucr.model.unlimited.processor import UnlimitedProcessor
from ucr.model.unlimited.views import COMPRESSION, global_side

PAD_TOKEN = "<｜▁pad▁｜>"
TRANSFORMERS_PROCESSOR = "UnlimitedOcrProcessor"


def processor_files(model: Model, processor_class: str) -> dict[str, Any]:
    assert isinstance(model, UnlimitedProcessor)
    views, side = model.views, global_side(model.views)
    colours = {"image_mean": list(model.normalisation.mean), "image_std": list(model.normalisation.std)}
    processor = {
        "processor_class": processor_class,
        "patch_size": model.encoder.patch_size,
        "downsample_ratio": COMPRESSION,
        # SGLang's processors take these too.
        "candidate_resolutions": [[views.global_size, views.global_size]],
        **colours,
    }
    files = tokenizer_files(model.config, model.tokenizer, PAD_TOKEN)
    files |= {"tokenizer.json": _adding_bos(model), "processor_config.json": processor}
    if processor_class == TRANSFORMERS_PROCESSOR:
        files["preprocessor_config.json"] = {
            "processor_class": processor_class,
            "image_processor_type": "UnlimitedOcrImageProcessor",
            "size": {"height": side, "width": side},
            "tile_size": views.tile_size,
            "max_patches": views.max_tiles,
            "crop_to_patches": views.mode in ("auto", "gundam"),
            # Without tiles, it stretches a page to any size up to this one, and pads it to a larger one.
            "maximum_pad_value": side if model.stretches_pages else min(views.tile_size, side - 1),
            **colours,
        }
    return files


def _adding_bos(model: Model) -> dict[str, Any]:
    """Return a tokenizer.json that adds BOS.

    ucr adds it itself, but transformers leaves it to the tokenizer.
    """
    tokenizer, bos = Tokenizer.from_str(model.tokenizer.to_str()), model.config.bos_token
    name = tokenizer.id_to_token(bos)
    tokenizer.post_processor = TemplateProcessing(single=[name, "$A"], special_tokens=[(name, bos)])
    return json.loads(tokenizer.to_str())
