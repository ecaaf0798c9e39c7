"""Evaluation by generation, during a run."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from runs import SMALL, configure
from support import NANO
from train.data import TrainingData
from train.validation import Validation
from ucr.engine.scheduler import Engine
from ucr.model.loading import load_model


@pytest.mark.slow
def test_the_samples_are_decoded_in_one_batch_and_score_as_they_do_alone(tmp_path, monkeypatch):
    config = configure(*SMALL, f"out={tmp_path}", "eval.every=1", "eval.samples=3", "eval.max_pages=1")
    validation, sizes, step = (
        Validation(load_model(NANO), config, TrainingData(config, [], keeps_apart=False)),
        [],
        Engine.step,
    )
    monkeypatch.setattr(Engine, "step", lambda engine: sizes.append(len(x := step(engine))) or x)
    together = validation.run(SimpleNamespace(decoding=nullcontext))
    assert max(sizes) == 3 and together["edit_distance"] < 0.2
    assert together["scorer"] == "strict" and together["overall"] > 80 and together["text_edit"] < 0.2

    sizes.clear()
    monkeypatch.setattr(Engine, "has_room", property(lambda engine: not engine.running))
    assert validation.run(SimpleNamespace(decoding=nullcontext)) == together
    assert max(sizes) == 1
