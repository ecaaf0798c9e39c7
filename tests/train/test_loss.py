from dataclasses import replace
from statistics import fmean
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F

from support import nano_pages, nano_row, random_hpd, random_nano
from train import logits as logits_module
from train.batches import IGNORE, Totals
from train.loss import Learner, NextToken, Passes, balance_loss
from train.nano import Glyphs, Links, Pointer
from train.nano.pointer import _router_loss
from train.nano.shared import watch
from ucr.document import Block, Page
from ucr.errors import InputError
from ucr.model.adapting import adapt


def gradients(objective, rows):
    """The objective of one step over these rows, and its gradients by name."""
    totals = Totals.of([sample for row in rows for sample in row.samples])
    objective.zero_grad()
    value = sum(objective(row, totals)[0] for row in rows)
    value.backward()
    return value.detach(), {name: x.grad for name, x in objective.named_parameters() if x.grad is not None}


def assert_same(a, b):
    torch.testing.assert_close(a[0], b[0], atol=1e-5, rtol=0)
    assert a[1].keys() == b[1].keys()
    for name, gradient in a[1].items():
        assert (gradient - b[1][name]).norm() <= 1e-3 * gradient.norm() + 1e-8, name


@pytest.mark.parametrize("rule", ["rswa", "srswa"])  # `check_rule` holds the decoder to this under every rule
def test_a_packed_row_equals_its_samples_one_by_one(rule):
    model, pages = random_nano(rule), nano_pages(3)
    documents = [pages[:1], pages[1:], [Page(4)]]
    packed = gradients(Learner(model), [nano_row(model, *documents)])
    assert_same(packed, gradients(Learner(model), [nano_row(model, document) for document in documents]))
    # Every part learns: the encoder when it is not frozen, and the routers through the bias.
    assert packed[1].keys() == {f"model.{name}" for name, _ in model.named_parameters()}
    routers = [gradient for name, gradient in packed[1].items() if ".router." in name]
    assert len(routers) == (15 if rule == "srswa" else 0)
    assert all(gradient.any() for gradient in routers)


@pytest.mark.parametrize(
    ("aid", "rule"), [(Glyphs, "rswa"), (Pointer, "rswa"), (Pointer, "srswa"), (Links, "rswa")]
)
def test_the_reading_aids_do_not_depend_on_packing(aid, rule):
    model, documents = random_nano(rule), [*([page] for page in nano_pages(2)), [Page(3)]]
    objective = Learner(model, aid(model))
    packed = gradients(objective, [nano_row(model, *documents)])
    assert_same(packed, gradients(objective, [nano_row(model, document) for document in documents]))


def test_only_the_pointer_takes_several_pages():
    model, pages = random_nano("rswa"), nano_pages(2)
    pointer, row = Pointer(model), nano_row(model, pages)

    def sources(row):
        return [x for x in pointer._sources(row.samples[0]) if x != IGNORE]

    first, second = (sources(nano_row(model, [page])) for page in pages)
    marker_and_image = 1 + 273
    assert first and sources(row) == first + [x + marker_and_image for x in second]
    with pytest.raises(InputError, match="single nano pages"):
        gradients(Learner(model, Glyphs(model)), [row])


@pytest.mark.parametrize("forks", [False, True])
def test_the_pointer_pairs_the_same_characters_and_places_in_the_dialect_hpd(forks):
    (page,) = nano_pages(1)
    with_figure = Page(1, (Block("image", "", (31, 0, 250, 62)), *page.blocks))

    def pairs(model):
        (sample,) = nano_row(model, [with_figure]).samples
        following = zip(Pointer(model)._sources(sample), sample.target[1:], strict=False)
        first_image = sample.prompt.index(model.config.decoder.image_token)
        found = [
            (source - first_image, model.tokenizer.decode([x])) for source, x in following if source != IGNORE
        ]
        return [(source, text) for source, text in found if text.isalnum()]

    wanted = pairs(random_nano("rswa"))
    assert "".join(text for _, text in wanted) == "".join(
        filter(str.isalnum, "".join(x.text for x in page.blocks))
    )
    assert pairs(random_hpd("rswa", forks=forks)) == wanted


def test_the_pointer_teaches_a_router_to_select_the_block_of_the_next_character():
    model = random_nano("srswa")
    row, attention = nano_row(model, nano_pages(1)), model.decoder.layers[-1].self_attn
    router, sources, selected = attention.router, Pointer(model)._sources(row.samples[0]), []
    router.observer = lambda _, __, blocks: selected.append(blocks[-len(sources) :, : router.config.top_k])

    @torch.no_grad()
    def found():
        with watch(attention) as calls:
            Passes(model).hidden(row)
        tokens = zip(sources, selected[-1].tolist(), strict=True)
        return calls[0], fmean(x // router.config.block_size in blocks for x, blocks in tokens if x != IGNORE)

    inputs, before = found()
    optimizer = torch.optim.Adam(router.parameters(), 2e-2)
    for _ in range(100):
        optimizer.zero_grad()
        _router_loss(row, [sources], router, *inputs).backward()
        optimizer.step()
    assert before < 0.5 and found()[1] > 0.95


def test_the_links_aid_weighs_each_label_but_a_samples_last():
    model, text = random_nano("srswa"), Block("text", "a text[", (31, 62, 250, 125))
    pages = [Page(1, (replace(text, continues=True),)), Page(2, (replace(text, appends=True),))]
    row = nano_row(model, [*pages, Page(3, (text,))], pages)
    weights = Links(model).weights(row)
    labels = [model.tokenizer.decode([x]) for x in row.labels[weights > 0].tolist()]
    assert labels == ["cross_text[", "append_text[", "cross_text["]
    assert weights[weights > 0].tolist() == [30, 10, 30]


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["rswa", "srswa"])
def test_a_training_step_through_the_triton_kernels(rule, triton_device):
    model = random_nano(rule).to(triton_device)
    model.encoder.requires_grad_(False)
    objective, rows = Learner(model), [nano_row(model, [Page(1)], [Page(2, nano_pages(1)[0].blocks[:1])])]
    model.decoder.backend = "reference"
    wanted = gradients(objective, rows)
    model.decoder.backend = "triton"
    assert "triton kernels" in model.decoder.describe()
    assert_same(wanted, gradients(objective, rows))

    torch.optim.SGD(model.decoder.parameters(), lr=0.1).step()
    model.decoder.backend = "reference"
    assert gradients(objective, rows)[0] < wanted[0]


def test_the_chunked_loss_is_the_cross_entropy_of_the_target(monkeypatch):
    monkeypatch.setattr(logits_module, "LOGIT_CHUNK", 50)
    model = random_nano("srswa")
    row = nano_row(model, nano_pages(2))
    (sample,), start = row.samples, len(row.samples[0].prompt)
    logits = model.decoder.score(row.ids, prompt_length=start, image_features=model.encode(row.images[0], 2))
    wanted = F.cross_entropy(logits[start - 1 : -1], torch.tensor(sample.target))
    assert sample.target[-1] == model.config.eos_token
    torch.testing.assert_close(Learner(model)(row, Totals.of(row.samples))[1]["loss"], wanted)


def test_balance_loss_is_one_when_even_and_grows_with_collapse():
    logits = torch.tensor([[0.0, 0, 0, 0]] * 2 + [[50.0, 50, 0, 0]] * 3)
    chosen = torch.tensor([[0, 1], [2, 3]] + [[0, 1]] * 3)
    assert balance_loss(logits, chosen, torch.tensor([2, 3])) == pytest.approx(1 + 2)


def test_only_the_link_marks_are_weighted():
    model = random_nano("rswa")
    with patch.object(type(model), "config_for", lambda self, name: replace(self.config, dialect=name)):
        adapt(model, model.config.decoder.attention, dialect="doctags-links")
    page = Page(1, (Block("text", "It goes", (0, 0, 500, 500), continues=True),))
    row = nano_row(model, [page])
    (plain, _), (weighted, metrics) = (
        Learner(model, NextToken(weight))(row, Totals.of(row.samples)) for weight in (1, 5)
    )
    features = model.encode(row.images[0], 1)
    logits = model.decoder.score(row.ids, prompt_length=len(row.samples[0].prompt), image_features=features)
    (mark,) = model.tokenize("<continues>")
    own = -logits[row.labels == mark].log_softmax(-1)[0, mark] / row.samples[0].supervised
    torch.testing.assert_close((weighted - plain, metrics["link_loss"]), (4 * own, own), atol=1e-5, rtol=0)
