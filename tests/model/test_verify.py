import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from model.small_models import read_config_json, small_granite, small_v1
from support import NANO
from ucr.cli import app
from ucr.model.config import ViewConfig
from ucr.model.export import export_model

NORM, HEAD = "model.norm.weight", "lm_head.weight"


def verify(folder):
    """The exit code, each check's status, and all that was printed."""
    result = CliRunner().invoke(
        app, ["verify", "--model", str(folder), "--device", "cpu"], catch_exceptions=False
    )
    lines = result.stdout.partition("\n\n")[0].splitlines()
    return result.exit_code, {line[8:].partition(":")[0]: line[:8].strip() for line in lines}, result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "check", "reported"),
    [
        (
            lambda weights: weights | {HEAD: None, NORM: torch.ones(3), "extra": torch.ones(1)},
            "tensors",
            [f"missing: {HEAD}", f"misshapen: {NORM} is [3] and should be [96]", "unexpected: extra"],
        ),
        (lambda weights: weights | {NORM: weights[NORM] * torch.nan}, "loading", ["NaN", NORM]),
        (
            lambda weights: weights | {(name := "model.projector.layers.weight"): weights[name].flip(1)},
            "one page",
            ["page 1, "],
        ),
    ],
)
def test_a_broken_checkpoint_fails_with_a_report(damage, check, reported, tmp_path):
    folder = shutil.copytree(NANO, tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(read_config_json(NANO) | {"max_page_tokens": 40}))
    weights = damage(load_file(NANO / "model.safetensors"))
    save_file({name: x for name, x in weights.items() if x is not None}, folder / "model.safetensors")
    code, statuses, printed = verify(folder)
    assert (code, statuses[check]) == (1, "FAILED")
    report = printed.partition("send us")[2]
    for wanted in [*reported, f"torch {torch.__version__}", '"family": "unlimited"', "model.safetensors ("]:
        assert wanted in report


@pytest.mark.slow
def test_a_fault_of_our_decoder_shows_against_transformers(tmp_path, monkeypatch):
    views = ViewConfig(global_size=128, tile_size=64, max_tiles=2)
    export_model(small_v1(views=views, max_page_tokens=40), tmp_path)
    fields = read_config_json(tmp_path) | {"model_type": "unlimited-ocr"}  # as in early revisions
    (tmp_path / "config.json").write_text(json.dumps(fields))
    assert verify(tmp_path)[1]["transformers"] == "ok"
    monkeypatch.setattr("ucr.attention.rules.rswa.Rswa.window", 8)
    assert verify(tmp_path)[1]["transformers"] == "FAILED"


@pytest.mark.slow
def test_granite_is_compared_with_transformers(tmp_path):
    export_model(small_granite(tmp_path / "base"), tmp_path / "out")
    _, statuses, _ = verify(tmp_path / "out")
    assert [statuses[name] for name in ("one page", "two pages", "transformers")] == [
        "FAILED",
        "skipped",
        "ok",
    ]
