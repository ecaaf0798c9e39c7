"""Real gloo ranks beside one process in plain PyTorch."""

import json

import pytest
import torch
from safetensors.torch import load_file

from data_synth.dataset import save_rows, stream_rows
from runs import SMALL, assert_same_run, configure, interrupted, on_ranks, train
from support import NANO_HPD, ROOT, read_metrics
from train.engines import make_engine, zero
from train.engines.experts import autoep_settings
from train.loss import Learner
from train.ranks import join_ranks
from ucr.model.loading import new_model, save_model

pytestmark = pytest.mark.slow

EP, SP = "parallel.ep=2", "parallel.sp=2"
WORKERS = "trainer.workers=2"
# K is small, so that the sieve drops blocks. nano's three heads do not divide between two ranks.
RULES = {"rswa": ["attention=rswa"], "srswa": ["attention.top_k=5"]}
SHORT = ["trainer.row_tokens=1400", "optimizer.lr=3e-3"]
# A row is one page, so that the second rank of two has no image. The encoder learns.
NO_IMAGE = ["trainer.row_tokens=700", "split=pages", "freeze=[]", "trainer.rows_per_step=1"]
TINY = [f"model={ROOT / 'tests/data/tiny'}", "attention.top_k=2"]
LONGER = ["trainer.max_steps=4", "trainer.save_every=2"]


def starved_model(folder):
    """No token goes to the second rank's experts in one layer, nor to the last expert in another."""
    torch.manual_seed(0)
    model = new_model("nano").requires_grad_(False)
    encoder, layers = model.encoder, model.decoder.layers
    for weight in (
        model.decoder.embed_tokens.weight,
        encoder.projector.bias,
        encoder.newline,
        encoder.separator,
    ):
        weight[..., 0] = 8
    layers[1].mlp.gate.weight[2:, 0] = layers[2].mlp.gate.weight[3:, 0] = -3
    save_model(model, folder)
    return f"model={folder}"


def run_beside_one_process(folder, count, cases):
    """`cases` maps names to the overrides of both runs, and to the layouts that must all give the same."""
    runs = {
        f"{name}-{i}": [*both, *layout]
        for name, (both, layouts) in cases.items()
        for i, layout in enumerate(layouts)
    }
    on_ranks(count, folder, runs)
    assert not [path.read_text() for path in folder.glob("*.error*")]
    for name, (both, layouts) in cases.items():
        wanted = train(folder / name, *both, "trainer.engine=torch")
        for index in range(len(layouts)):
            assert_same_run(read_metrics(folder / f"{name}-{index}"), wanted, 1e-4)
            assert_same_model(folder / f"{name}-{index}", folder / name)


def assert_same_model(a, b):
    """Adam turns the rounding of a gradient near zero into a whole step, so single entries may differ."""
    found, wanted = (load_file(run / "model/model.safetensors") for run in (a, b))
    assert found.keys() == wanted.keys()
    for name, weight in wanted.items():
        assert (found[name] - weight).abs().quantile(0.9) < 1e-4 or "k_proj.bias" in name or "qkv" in name, (
            name
        )


@pytest.mark.parametrize("rule", RULES)
def test_expert_and_sequence_parallelism_equal_one_process(tmp_path, rule):
    recomputed = ["trainer.zero_stage=2", "trainer.activation_checkpointing=true"]
    cases = {
        "starved": ([*RULES[rule], *SHORT, starved_model(tmp_path / "base")], [[EP], [EP, SP]]),
        "plain": ([*RULES[rule], *SHORT], [[EP], [SP], [EP, SP, *recomputed]]),
        "no-image": ([*RULES[rule], *NO_IMAGE], [[SP], [EP, SP, *recomputed]]),
    }
    run_beside_one_process(tmp_path, 2, cases)
    assert {row["idle_experts"] for row in read_metrics(tmp_path / "starved-0")} == {3}
    assert {row["pages"] for row in read_metrics(tmp_path / "no-image-0")} == {1}


def test_other_layouts_on_two_ranks(tmp_path):
    controlled = ["sieve.controller=true", "sieve.anneal_from=4", "sieve.anneal_steps=2"]
    cases = {
        "data": (
            TINY,
            [
                [],
                ["trainer.engine=torch", WORKERS],
                ["trainer.engine=torch", SP, WORKERS],
                ["trainer.zero_stage=0"],
            ],
        ),
        "controller": ([*TINY, *controlled], [[EP, SP], [EP]]),
        "frozen": ([*TINY, "freeze=[vision,gates,embeddings]"], [[EP]]),
        "lora": ([*TINY, "lora.rank=2", "lora.experts=true"], [[SP]]),
    }
    run_beside_one_process(tmp_path, 2, cases)


def test_forks_drafts_and_grpo_on_two_ranks(tmp_path):
    trained = [f"model={NANO_HPD}", "trainer.max_steps=2", "trainer.row_tokens=1200", "optimizer.lr=1e-4"]
    cases = {
        "drafts": (trained, [[EP, SP], ["trainer.zero_stage=2"]]),
        "grpo": ([*trained, "objective=grpo", "grpo.group=2", "split=pages", "trainer.max_steps=1"], [[EP]]),
    }
    run_beside_one_process(tmp_path, 2, cases)
    for key, name in (("mtp_loss", "drafts"), ("mtp_accuracy_2", "drafts"), ("reward", "grpo")):
        found, wanted = ([row[key] for row in read_metrics(tmp_path / x)] for x in (f"{name}-0", name))
        assert found == pytest.approx(wanted, abs=1e-4)


def test_autoep_routes_bf16_tokens_as_inference_does(monkeypatch):
    join_ranks()
    objective, x = Learner(new_model("nano").bfloat16()), torch.randn(1, 4000, 96).bfloat16()
    decoder = objective.model.decoder
    wanted = decoder.layers[1].mlp.gate(x)
    monkeypatch.setattr(zero, "autoep_settings", lambda decoder, _: autoep_settings(decoder, 1))  # one rank
    settings = configure(*SMALL, "out=x", EP, "trainer.precision=bf16", "trainer.fp32_gradients=true")
    assert make_engine(objective, settings).deepspeed.communication_data_type == torch.float32

    def misrouted():
        return (decoder.layers[1].mlp.router(x[0])[1].sort().values != wanted[2].sort().values).any(1).sum()

    assert misrouted() == 0
    # The weights are the softmax's own, where DeepSpeed's classic layer would make them sum to 1.
    torch.testing.assert_close(decoder.layers[1].mlp.router(x[0])[0].sum(1), wanted[1].sum(1))
    del decoder.layers[1].mlp.router.gate.forward  # back to AutoEP's own
    assert misrouted() > 0


def test_four_ranks_with_replicated_experts(tmp_path):
    run_beside_one_process(tmp_path, 4, {"four": ([*TINY, "trainer.rows_per_step=4"], [[EP], [EP, SP]])})


def test_resuming_at_another_world_size_evaluating_and_failing_together(tmp_path):
    resumable = [*TINY, *LONGER, "freeze=[vision]"]
    interrupted(tmp_path / "grown", *resumable, at_step=3)
    rows = list(stream_rows(tmp_path / "grown/data-8-0"))[:2]
    rows[1]["image"]["bytes"] = rows[1]["image"]["bytes"][:200]
    save_rows(tmp_path / "damaged", rows, {"train": [[0], [1]]})
    # Three samples of different lengths, so that one rank is done long before the other.
    evaluated = [*TINY, "trainer.max_steps=1", "eval.every=1", "eval.samples=3", "eval.max_pages=1"]
    in_bf16 = [*TINY, "trainer.precision=bf16", "trainer.fp32_gradients=true"]
    runs = {
        "grown": [*resumable, EP, SP],
        "shrunk": [*resumable, EP, "trainer.zero_stage=2", "stop=3"],
        "evaluated": [*evaluated, EP],
        "bf16": [*in_bf16, EP, SP],
        "damaged": [*TINY, "data=damaged", "out=on-damaged", "trainer.row_tokens=400"],
        "diverged": [*TINY, EP, "optimizer.lr=1e30"],
    }
    on_ranks(2, tmp_path, runs)

    wanted = train(tmp_path / "unbroken", *resumable)
    assert_same_run(read_metrics(tmp_path / "grown"), wanted, 1e-4)
    assert_same_run(train(tmp_path / "shrunk", *resumable, "trainer.engine=torch"), wanted, 1e-4)
    for run in ("grown", "shrunk"):
        assert_same_model(tmp_path / run, tmp_path / "unbroken")

    train(tmp_path / "alone", *evaluated)
    found, alone = (
        list(map(json.loads, (tmp_path / x / "eval.jsonl").read_text().splitlines()))
        for x in ("evaluated", "alone")
    )
    assert [row["step"] for row in found] == [0, 1] and found[0] == alone[0]
    assert_same_run(read_metrics(tmp_path / "bf16"), train(tmp_path / "fp32", *TINY), 0.03)
    name = "checkpoints/step-3/model.decoder.layers.1.mlp.experts.down_proj.safetensors"
    found, wanted = (load_file(tmp_path / run / name)["exp_avg"] for run in ("bf16", "fp32"))
    assert (found - wanted).norm() < 0.1 * wanted.norm()  # the gradients of all experts, over all steps

    errors = {path.name: path.read_text() for path in tmp_path.glob("*.error*")}
    assert sorted(errors) == ["damaged.error0", "damaged.error1", "diverged.error0", "diverged.error1"]
    assert all("row 1 of pages (nano/0/1)" in errors[f"damaged.error{rank}"] for rank in (0, 1))
    assert all("not finite" in errors[f"diverged.error{rank}"] for rank in (0, 1))
