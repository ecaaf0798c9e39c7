"""All the rules that a result can be scored by. `scorer` in metrics.json names them."""

from collections.abc import Mapping
from typing import Any

from eval.olmocr import OLMOCR, olmocr_rules
from eval.scorer import PROFILES, Rules
from eval.strict import STRICT
from eval.strict.text_layer import TEXT_LAYER

RULES: dict[str, Rules] = {**PROFILES, STRICT.name: STRICT, TEXT_LAYER.name: TEXT_LAYER}


def rules_of(metrics: Mapping[str, Any]) -> Rules:
    """Return the rules of a stored `metrics.json`. olmOCR-Bench's have a metric for each file of tests."""
    if metrics["scorer"] == OLMOCR:
        return olmocr_rules(metrics["bench"]["categories"])
    return RULES[metrics["scorer"]]
