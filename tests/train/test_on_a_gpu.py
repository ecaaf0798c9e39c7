"""Training on the pretend GPU: every tensor is on the right device, and a step stays within its budget."""

import json
import math
import os
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from benchmarks.pretend_gpu import counting, skipping_triton
from pretend import on_pretend_gpu
from pretend_runs import tell_deepspeed, tiny_model, training_on
from runs import assert_same_run, train
from support import ROOT, TINY, python
from train.engines.grouped import choose_grouped_matmul, keep_offsets_in_range
from ucr.attention import sieve
from ucr.model.loading import load_model

ONE_PAGE = ["split=pages", "trainer.row_tokens=500", "trainer.rows_per_step=1", "trainer.workers=0"]
ONE_PAGE += ["trainer.max_steps=2", "trainer.engine=torch", "synthetic_pages=2", "sieve.recall_every=0"]
BF16 = ["trainer.precision=bf16", "trainer.activation_checkpointing=true"]
CONTROLLED = ["sieve.controller=true", "sieve.anneal_from=4", "sieve.anneal_steps=2"]
HPD = ["dialect=hpd", "forks=true", "mtp.depth=2", "attention=rswa"]

# Launches, waits and uploads in a step of one row, for a model of two layers.
BUDGETS = {
    "plain": ([], (850, 14, 24)),
    "lora": (["lora.rank=2", "lora.experts=true", *BF16], (1400, 14, 26)),
    "learning-encoder": (["freeze=[]", *CONTROLLED], (1000, 15, 24)),
    "deepspeed": (["trainer.engine=deepspeed", "trainer.fp32_gradients=true", *BF16], (1400, 16, 27)),
    "drafts": (HPD, (620, 12, 24)),
    "rl": ([*HPD, "objective=grpo", "grpo.group=2"], (1250, 36, 80)),
}


def last_step(device, folder, *overrides, **model):
    """Its counts. The first step also fills caches."""
    with training_on(device) as steps, skipping_triton():
        train(folder / "run", tiny_model(folder / "base", **model), *ONE_PAGE, *overrides)
    return steps[-1]


@pytest.mark.parametrize("case", BUDGETS)
@on_pretend_gpu
def test_a_step_keeps_to_its_budget(device, tmp_path, case):
    overrides, budget = BUDGETS[case]
    if case == "deepspeed":
        tell_deepspeed(device)
    with patch("train.grpo.rollouts.page_cap", lambda *_: 3):
        counts = last_step(device, tmp_path, *overrides)
    found = counts.launches.total(), counts.waits.total(), counts.uploads.total()
    assert all(a <= b for a, b in zip(found, budget, strict=True)), (found, counts)


@on_pretend_gpu
def test_a_layer_never_waits(device, tmp_path):
    with patch.object(sieve, "GPU_SCORES", 2000):  # so that the sieve takes chunks, as in a long row
        few, many = (last_step(device, tmp_path / str(n), *BF16, layers=n) for n in (2, 3))
    assert any("sieve.py" in place for place in few.waits), few
    assert (many.waits, many.uploads) == (few.waits, few.uploads), many
    assert 0 < many.launches.total() - few.launches.total() <= 700, (few.launches.total(), many)


@on_pretend_gpu
def test_measuring_the_recall_neither_waits_nor_uploads(device, tmp_path):
    plain, measured = (last_step(device, tmp_path / str(n), *BF16, f"sieve.recall_every={n}") for n in (0, 1))
    assert (measured.waits, measured.uploads) == (plain.waits, plain.uploads), measured
    assert 0 < measured.launches.total() - plain.launches.total() <= 300, (plain.launches.total(), measured)


@on_pretend_gpu
def test_the_kernels_give_the_losses_and_gradients_of_the_cpu(device, tmp_path):
    settings = [tiny_model(tmp_path / "base", heads=1, kv_heads=1), *ONE_PAGE, "trainer.max_steps=1"]
    settings += ["attention.top_k=2", "sieve.recall_every=1"]
    with training_on(device) as steps:
        found = train(tmp_path / "gpu", *settings)
    with training_on(torch.device("cpu")):
        assert_same_run(found, train(tmp_path / "cpu", *settings), 1e-5)
    assert {"blocks_backward", "grouped_weights"} <= {place.split()[1] for place in steps[0].launches}


@on_pretend_gpu
def test_the_experts_of_an_a800_equal_transformers(device):
    here = load_model(TINY).decoder.requires_grad_()
    there, x = (
        load_model(TINY, device=device, dtype=torch.float32).decoder.requires_grad_(),
        torch.randn(1, 40, 8),
    )
    choose_grouped_matmul(there)
    found = []
    with counting() as counts:
        for decoder in (here, there):
            block, given = decoder.layers[1].mlp, x.to(decoder.device).requires_grad_()
            out = block(given)
            gradients = torch.autograd.grad(out.sin().sum(), [given, *block.parameters()])
            found.append([y.cpu() for y in (out, *gradients)])
    torch.testing.assert_close(*found)
    assert any("grouped_weights" in place for place in counts.launches), counts


@on_pretend_gpu
def test_a_forgotten_device_is_caught(device, tmp_path):
    class Forgetful:
        def __getattr__(self, name):
            return getattr(torch, name)

        def arange(self, *arguments, device, **options):
            return torch.arange(*arguments, **options)

    with patch.object(sieve, "torch", Forgetful()), pytest.raises(RuntimeError, match="on one device"):
        last_step(device, tmp_path)


@on_pretend_gpu
def test_rows_past_32_bit_offsets_leave_deepspeeds_triton_matmul(device):
    tell_deepspeed(device)
    from deepspeed.moe import ep_experts

    with torch.device("meta"):
        experts = ep_experts.GroupedExperts(1280, 896, 8)
    experts.use_triton_grouped_mm = True  # as on an A800
    keep_offsets_in_range(experts)
    with (
        patch.object(ep_experts, "_run_experts_triton_grouped_mm", lambda *_: "triton"),
        patch.object(ep_experts, "_run_experts_grouped_mm", lambda *_: "torch"),
    ):
        found = [experts(torch.empty(rows, 1280, device="meta"), None) for rows in (1_677_721, 1_677_722, 9)]
    assert found == ["triton", "torch", "triton"], found


@pytest.mark.slow
def test_srswa_128k_takes_a_step_as_the_last_of_128_ranks(tmp_path):
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    done = python(Path(__file__).with_name("fake_group.py"), cwd=tmp_path, PYTHONPATH=path)
    found = json.loads(done.stdout.splitlines()[-1])
    assert (found["code"], found["own_experts"], found["accumulated_rows"]) == (0, 8, 1)
    assert (found["ep"], found["sp"]) == ([*range(120, 128)], [126, 127])
    metrics = found["metrics"]
    assert metrics["tokens"] > 0.8 * 64 * 2000 and metrics["grad_norm"] > 0
    # The fake group adds nothing up, so this is one rank's share of the loss of a model that only guesses.
    assert metrics["loss"] * 128 == pytest.approx(math.log(344), rel=0.2)
    # DeepSpeed takes its Triton kernels only on CUDA, so its own waits here say nothing.
    assert sum(count for place, count in found["waits"].items() if "deepspeed" not in place) <= 20, found
