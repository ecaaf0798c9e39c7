"""What `viewer.js` reads: the pages, and each prompt's tokens and steps, as JSON."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor

from ucr.model.cells import Cell
from ucr.model.processor import Processor
from ucr.viewer.transcript import Transcript
from ucr.viewer.weights import IMAGE_KEYS, KINDS, TEXT_KEYS, Weights

SIDE = 1600  # the longest side of a page's picture, in pixels
FULL = 2**16 - 1  # the code for a share of 1, and for no index
CHARACTER_TOKENS = 4  # the most tokens that spell one character, a byte each
STEP_BYTES = 150  # of a step's JSON, beside its weights


def bytes_per_step(model: Processor, pages: int) -> int:
    """Estimate the bytes that a step takes in the file, where a 16-bit number takes 8/3 characters."""
    config = model.config.decoder
    blocks = config.attention.top_k * config.attention.visibility.selects
    row = len(KINDS) + pages + 2 * (IMAGE_KEYS + TEXT_KEYS)
    return STEP_BYTES + ((config.layers + 1) * row + config.layers * 2 * blocks) * 8 // 3


def model_data(model: Processor) -> dict[str, Any]:
    attention = model.config.decoder.attention
    return {
        "rule": str(attention),
        "layers": model.config.decoder.layers,
        "blockSize": attention.block_size,
        "topK": attention.top_k * attention.visibility.selects,
        "kinds": KINDS,
        "strongest": IMAGE_KEYS + TEXT_KEYS,
    }


def sequence_data(
    model: Processor, transcript: Transcript, weights: Iterable[Weights], pages: Sequence[tuple[int, Image]]
) -> dict[str, Any]:
    """Return the data of one prompt and its output. `pages` holds its pages' numbers and images."""
    prompt, image_token = transcript.prompt, model.config.decoder.image_token
    image_keys = (index for index, token in enumerate(prompt.tokens) if token == image_token)
    measured = (step for part in weights for step in _steps(part))
    return {
        "pages": [
            {
                "number": number,
                "size": image.size,
                "picture": _picture(image),
                "views": _views(cells, image_keys),
            }
            for (number, image), cells in zip(pages, prompt.cells, strict=True)
        ],
        "promptLength": len(prompt.tokens),
        "texts": token_texts(model, transcript.tokens),
        "steps": [
            {"token": step.token, "rule": step.rule} | found
            for step, found in zip(transcript.steps, measured, strict=True)
        ],
    }


def token_texts(model: Processor, tokens: Sequence[int]) -> list[str]:
    """Return each token's text. A character of several tokens goes to the last, and the others get none."""
    texts, held = [], []
    for index, token in enumerate(tokens):
        held.append(token)
        text = model.detokenize(held)
        is_partial = text.endswith("\ufffd") and len(held) < CHARACTER_TOKENS and index + 1 < len(tokens)
        texts.append("" if is_partial else text)
        held = held if is_partial else []
    return texts


def _steps(weights: Weights) -> Iterator[dict[str, Any]]:
    """Yield each step's data.

    Its numbers are 16 bits each: a row for each layer and the mean, then each layer's blocks.
    """
    rows = [_coded(weights.kinds), _coded(weights.pages), weights.keys, _coded(weights.key_shares)]
    blocks = [weights.blocks, _coded(weights.block_shares)]
    numbers = torch.cat([torch.cat(x, dim=2).flatten(1) for x in (rows, blocks)], dim=1)
    for step, own in enumerate(numbers.numpy().astype("<u2")):
        yield {
            "probability": round(float(weights.probabilities[step]), 4),
            "offered": int(weights.offered[step]),
            "ranges": [span for span in weights.ranges[step].tolist() if span[0] < span[1]],
            "weights": b64encode(own.tobytes()).decode(),
        }


def _coded(shares: Tensor) -> Tensor:
    """Quantise shares to 16 bits by their square root, which keeps the small ones apart."""
    return (shares.clamp(max=1).sqrt() * FULL).round().long()


def _views(cells: Sequence[Cell], keys: Iterator[int]) -> list[dict[str, Any]]:
    views: dict[str, list[dict[str, Any]]] = {}
    for cell in cells:
        area = [round(x, 5) for x in cell.area]
        views.setdefault(cell.view, []).append({"key": next(keys), "area": area, "pixels": cell.has_pixels})
    return [{"name": name, "cells": own} for name, own in views.items()]


def _picture(image: Image) -> str:
    small, file = image.copy(), BytesIO()
    small.thumbnail((SIDE, SIDE))
    small.save(file, "JPEG", quality=90)
    return "data:image/jpeg;base64," + b64encode(file.getvalue()).decode()
