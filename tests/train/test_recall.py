from unittest.mock import patch

import pytest
import torch

from runs import interrupted, train
from support import TINY, nano_pages, nano_row, random_hpd, random_nano
from train import recall
from train.batches import Totals
from train.config import SieveConfig
from train.loss import Learner
from train.sieve import Sieve
from ucr.attention.gate import page_gate


def measure(model, row):
    """The sums of one forward and backward pass, and what the layers attended with."""
    layers = []
    with Sieve(model, SieveConfig()).watch_recall() as sums, model.decoder.observed_by(layers.append):
        loss, _ = Learner(model)(row, Totals.of(row.samples))
    loss.backward()
    return sums, layers


@torch.no_grad()
def recall_query_by_query(config, attended):
    layout, selection, (heads, width) = attended.layout, attended.selection, attended.q.shape[1:]
    gate, starts, kept, total = page_gate(config, layout, selection.starts), selection.starts.tolist(), 0, 0

    def keys_of(blocks):
        return {starts[block] + i for block in blocks if block >= 0 for i in range(config.block_size)}

    for query in torch.nonzero(layout.index >= layout.output_start).flatten().tolist():
        in_view = {key for span in attended.ranges.bounds[query].tolist() for key in range(*span)}
        offered = keys_of(range(gate.first[query], gate.end[query])) - in_view
        selected = keys_of(selection.index[query].tolist()) - in_view
        keys = [*selected, *(offered - selected), *in_view]
        k = attended.k[keys].repeat_interleave(heads // attended.k.shape[1], dim=1)
        weights = ((k * attended.q[query]).sum(-1) / width**0.5).softmax(0)
        kept, total = kept + weights[: len(selected)].sum(), total + weights[: len(offered)].sum()
    return float(kept / total)


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda: random_hpd("srswa"),
        lambda: random_nano("srswa", positions="per_page"),
        lambda: random_nano("srswa", page_gate=False),
    ],
    ids=["forks", "per_page", "no_gate"],
)
def test_recall_is_the_selected_blocks_share_of_a_dense_softmax(build):
    model, pages = build(), nano_pages(3)
    model.decoder.checkpointing = True
    for layer in model.decoder.layers:  # sharp attention, so that a wrong block would show
        layer.self_attn.q_proj.weight.data *= 10
    row = nano_row(model, pages[:1], pages[1:])
    with patch.object(recall, "QUERIES", len(row.ids)):
        sums, layers = measure(model, row)
    assert [attended.layer for attended in layers] == [0, 1, 2]  # and not again in backward
    wanted = recall_query_by_query(model.config.decoder.attention, layers[1])
    assert recall.mean_recall(sums[1:2]) == pytest.approx(wanted, abs=1e-5) and wanted < 0.9
    sampled = torch.stack([recall.dense_recall_sums(model.config.decoder.attention, x) for x in layers])
    torch.testing.assert_close(sampled, sums, rtol=0.15, atol=0)


@pytest.mark.slow
def test_recall_is_logged_when_due_and_changes_no_loss(tmp_path):
    settings = f"model={TINY}", "trainer.engine=torch", "trainer.max_steps=5", "trainer.save_every=2"
    settings += ("attention.top_k=1", "split=pages", "trainer.row_tokens=700", "trainer.workers=0")
    plain = train(tmp_path / "plain", *settings, "sieve.recall_every=0")
    interrupted(tmp_path / "measured", *settings, at_step=3)
    measured = train(tmp_path / "measured", *settings, "sieve.recall_every=3")
    for key in ("loss", "grad_norm"):
        assert [row[key] for row in measured] == [row[key] for row in plain]
    assert not any("sieve_recall" in row for row in plain)
    recalls = {row["step"]: row["sieve_recall"] for row in measured if "sieve_recall" in row}
    assert list(recalls) == [1, 3, 5] and all(0 < x < 0.99 for x in recalls.values())
    (row,) = train(tmp_path / "all", *settings, "attention.top_k=99", "trainer.max_steps=1")
    assert row["sieve_recall"] == 1
