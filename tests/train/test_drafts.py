"""P-MTP's progressive loss beside its definition, and runs that train the draft block."""

import math
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from safetensors.torch import load_file

from runs import assert_same_run, interrupted, train
from support import NANO_HPD, ROOT, nano_pages, nano_row, random_hpd
from train import logits as logits_module
from train.batches import Totals
from train.drafts import confidence_gate
from train.loss import Learner, NextToken
from ucr.document import Block, Page
from ucr.model.adapting import switch_mtp
from ucr.model.loading import load_model

DEPTH = 3
TINY = [f"model={ROOT / 'tests/data/tiny'}", "forks=true", "mtp.depth=2"]


def reference(model, row, progressive):
    """Branch by branch and token by token: the loss of all depths, and each depth's right chains."""
    decoder, eos = model.decoder, model.config.eos_token
    features = torch.cat([model.encode(images, len(images)) for images in row.images])
    hidden, x = decoder(decoder.embed(row.ids, row.is_image, features), row.layout), row.ids.tolist()
    spans, at = [], 0  # from the first token of a branch that predicts anything, to its end token
    for sample in row.samples:
        ends = [at + len(sample.prompt) + i for i, token in enumerate(sample.target) if token == eos]
        spans += [(before + 1, end) for before, end in pairwise([at + len(sample.prompt) - 2, *ends])]
        at += len(sample)
    loss, right = 0, [0] * DEPTH
    for start, end in spans:
        q = {}
        for t in range(start, end):
            state, is_right = hidden[t], True
            for k in range(min(DEPTH + 1, end - t)):
                if k:
                    state = decoder.mtp(state, decoder.embed_tokens.weight[x[t + k]])
                    is_right &= int(decoder.logits(state).argmax()) == x[t + k + 1]
                    right[k - 1] += is_right
                q[t, k] = decoder.logits(state).softmax(-1)[x[t + k + 1]]
        for t, k in q:
            path = math.prod(q[t, j].item() for j in range(k))
            nearer = math.prod(q[t + j, k - j].item() for j in range(1, k + 1))
            loss = loss - (path * nearer if progressive else 1) * q[t, k].log()
    return loss, right


@pytest.mark.parametrize(
    ("forks", "recomputed", "progressive"), [(True, False, True), (False, True, True), (True, False, False)]
)
def test_the_loss_follows_its_definition(forks, recomputed, progressive, monkeypatch):
    # Trained, because under random weights the deeper terms are nearly 0 and any chain would pass.
    model = load_model(NANO_HPD, forks=forks)
    switch_mtp(model, replace(model.config.decoder.mtp, depth=DEPTH))
    model.encoder.requires_grad_(False)
    blocks = (Block("text", "Short one.", (31, 62, 343, 125)), Block("text", "A", (31, 187, 62, 250)))
    row = nano_row(model, [Page(1, blocks)], [Page(1, blocks[:1]), Page(2)])
    weights = list(model.decoder.parameters())
    wanted, right = reference(model, row, progressive)

    monkeypatch.setattr(logits_module, "LOGIT_CHUNK", 7)
    model.decoder.checkpointing, totals = recomputed, Totals.of(row.samples)
    metrics = Learner(model, NextToken(progressive=progressive))(row, totals)[1]
    found = (metrics["loss"] + metrics["mtp_loss"]) * totals.supervised_tokens
    assert metrics["mtp_loss"] > 0.01 and right[-1] > 0
    assert (metrics["mtp_accuracy"] * totals.supervised_tokens).tolist() == pytest.approx(right)
    torch.testing.assert_close(found, wanted)
    for ours, theirs in zip(*(torch.autograd.grad(x, weights) for x in (found, wanted)), strict=True):
        assert (ours - theirs).norm() <= 1e-3 * theirs.norm() + 1e-6


def test_the_loss_does_not_depend_on_packing():
    model, documents = random_hpd("rswa", depth=DEPTH), [[page] for page in nano_pages(2)]
    totals = Totals.of((packed := nano_row(model, *documents)).samples)
    apart = sum(Learner(model)(nano_row(model, x), totals)[1]["mtp_loss"] for x in documents)
    torch.testing.assert_close(Learner(model)(packed, totals)[1]["mtp_loss"], apart, atol=0, rtol=1e-4)


@pytest.mark.slow
def test_a_run_takes_uniform_weights(tmp_path):
    one_step = [*TINY, "trainer.engine=torch", "trainer.max_steps=1"]
    progressive, uniform = (
        train(tmp_path / x, *one_step, f"mtp.weights={x}")[0] for x in ("progressive", "uniform")
    )
    # A random model is unsure of every token, so P-MTP gives its drafts nearly no weight.
    assert (
        uniform["loss"] == progressive["loss"]
        and uniform["mtp_loss"] > uniform["loss"] > 100 * progressive["mtp_loss"]
    )


def test_the_gate_rises_with_the_loss_up_to_one():
    assert [confidence_gate(loss, 6) for loss in (0, 3, 1e9)] == pytest.approx([0.3, 0.3 * math.e, 1])


@pytest.mark.slow
@pytest.mark.parametrize(("more", "gate"), [([], 1), (["mtp.gate=0.3"], 0.3)])
def test_a_gate_that_lets_no_draft_through_is_warned_of(tmp_path, caplog, more, gate):
    train(tmp_path, *TINY, "trainer.engine=torch", "trainer.max_steps=1", *more)
    assert load_model(tmp_path).config.decoder.mtp.gate == gate
    assert ("will never draft" in caplog.text) == (gate == 1)


@pytest.mark.slow
@pytest.mark.parametrize("more", [["trainer.engine=torch", "lora.rank=2"], ["mtp.lr_scale=5"]])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, more):
    settings = [*TINY, "trainer.save_every=1", *more]
    interrupted(tmp_path / "resumed", *settings, at_step=2)
    found, wanted = (train(tmp_path / name, *settings) for name in ("resumed", "unbroken"))
    assert_same_run(found, wanted, 1e-6)
    assert [x["mtp_loss"] for x in found] == pytest.approx([x["mtp_loss"] for x in wanted], rel=1e-5)
    assert "mtp_accuracy_2" in found[0]
    resumed, unbroken = (load_model(tmp_path / name) for name in ("resumed", "unbroken"))
    assert resumed.config == unbroken.config and resumed.config.decoder.mtp.gate > 0.3
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["trainer.engine=torch", "trainer.zero_stage=0", "trainer.zero_stage=1"])
def test_the_draft_block_learns_alone_or_at_its_own_rate(tmp_path, engine):
    def weights(name, *more):
        train(tmp_path / name, *TINY, engine, "trainer.max_steps=1", "optimizer.weight_decay=0", *more)
        return load_file(tmp_path / name / "model/model.safetensors")

    before, alone = weights("still", "optimizer.lr=1e-30"), weights("alone", "freeze=[encoder,decoder]")
    assert all(torch.allclose(alone[name], x, 0, 1e-20) != (".mtp." in name) for name, x in before.items())
    # AdamW's first step is the learning rate, wherever the gradient is well above its epsilon.
    moved = {name: (x - before[name]).abs().max() for name, x in weights("both", "mtp.lr_scale=5").items()}
    for is_draft, rate in ((False, 1e-3), (True, 5e-3)):
        assert max(x for name, x in moved.items() if (".mtp." in name) == is_draft) == pytest.approx(
            rate, 0.02
        )
