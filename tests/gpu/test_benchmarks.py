"""The stages' programs reach into the engine and the training loop, so they run here at their smallest."""

import json
import runpy
import sys

import pytest

from gpu_stages import STAGES, TARGETS

pytestmark = pytest.mark.slow


@pytest.fixture
def rehearse(tmp_path, monkeypatch):
    def rehearse(name, *smaller):
        (stage,) = (stage for stage in STAGES if stage.name == name)
        _, module, *arguments = f"{stage.command} {stage.on_cpu}".format(result=tmp_path / "rows").split()
        monkeypatch.setattr(sys, "argv", [module, *arguments, *smaller])
        runpy.run_module(module, run_name="__main__")
        rows = json.loads((tmp_path / "rows").read_text())
        for target in (target for target in TARGETS if target.stage == name):
            assert all({*target.row, target.key} <= row.keys() for row in rows)
        return rows

    return rehearse


def test_decoding_keeps_a_full_batch_of_different_sequences(rehearse):
    eager, with_graphs = rehearse("decode", "--rules", "srswa", "--batches", "2")
    assert (eager["graphs"], with_graphs["graphs"], with_graphs["share_as_eager"]) == (False, True, 1)
    assert eager["still_running"] == eager["distinct_last_tokens"] == 2
    assert eager["tokens_per_second"] * eager["step_ms"] == pytest.approx(2000, rel=0.01)


@pytest.mark.parametrize("name", ["lora", "deepspeed"])
def test_training_takes_its_steps(rehearse, name):
    (row,) = rehearse(name, "trainer.precision=fp32")
    assert row["tokens"] > row["row_tokens"] / 2 and row["mfu"] > 0 and row["first_grad_norm"] > 0
