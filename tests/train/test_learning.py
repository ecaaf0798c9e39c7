"""The quickstart's first two stages, shortened. No equality would notice if nano stopped learning."""

from dataclasses import replace

import pytest
import torch

from runs import configure
from support import nano_pages, nano_row
from train import loop
from train.batches import Totals
from train.loss import Learner
from ucr.model.loading import load_model


@pytest.mark.slow
def test_nano_learns_to_read_from_nothing(tmp_path):
    shared = ["data=null", "synthetic_pages=800", "wandb.mode=disabled", "trainer.row_tokens=1280"]
    encoder, base = tmp_path / "encoder", tmp_path / "base"
    loop.train(configure("+exp=nano_encoder", *shared, "trainer.max_steps=250", f"out={encoder}"))
    loop.train(
        configure("+exp=nano_base", *shared, "trainer.max_steps=240", f"model={encoder}/model", f"out={base}")
    )

    model = load_model(base / "model")
    row = nano_row(model, *([page] for page in nano_pages(8, seed="unseen")))
    other_images = replace(row, images=[*row.images[1:], row.images[0]])
    with torch.no_grad():
        read, guessed = (
            Learner(model)(x, Totals.of(row.samples))[1]["accuracy"] for x in (row, other_images)
        )
    # Most of the words are coined, so a model that only knew the language would score alike on both.
    assert read > 0.6 and guessed < 0.3
