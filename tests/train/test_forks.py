"""One packed pass under the branch mask, beside the separate examples that the paper trains on."""

from dataclasses import replace
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F

from support import RULES, nano_pages, nano_row, random_hpd, random_nano
from train.batches import IGNORE, Totals
from train.loss import Learner
from ucr.document import Block, Page
from ucr.errors import InputError


def packed_logits(model, row):
    decoder = model.decoder
    features = torch.cat([model.encode(images, len(images)) for images in row.images])
    return decoder.logits(decoder(decoder.embed(row.ids, row.is_image, features), row.layout))


def separate_logits(model, sample, images):
    """The layout example, and then each content example from its <CHILD> on."""
    decoder, forks, prompt = model.decoder, model.config.decoder.forks, sample.prompt
    features = model.encode(images, len(images))

    def logits(output):
        ids, layout = torch.tensor(prompt + output, device=decoder.device), decoder.lay_out(prompt, output)
        x = decoder.embed(ids, ids == decoder.config.image_token, features)
        return decoder.logits(decoder(x, layout.to(decoder.device)))

    cuts = [index for index, token in enumerate(sample.target) if token == forks.child_token]
    trunk, *children = (sample.target[a:b] for a, b in pairwise([0, *cuts, None]))
    places = [index for index, token in enumerate(trunk) if token == forks.fork_token]
    # Under full attention they are ordinary causal sequences. Windows must know where the child starts.
    is_plain = decoder.config.attention.rule == "full"
    model.switch_forks(not is_plain)
    found = [logits(trunk)]
    for place, child in zip(places, children, strict=True):
        before = trunk[:place] if is_plain else [*trunk[:place], forks.fork_token]
        if not is_plain:  # earlier forks get a child of one token, which this one must not see
            before += [forks.child_token] * trunk[:place].count(forks.fork_token)
        found.append(logits(before + child)[-len(child) :])
    model.switch_forks(True)
    return torch.cat(found)


def documents():
    first, second, third = nano_pages(3)
    figure = Block("image", box=(0, 0, 31, 62))
    return [replace(first, blocks=(figure, *first.blocks[:2]))], [second, Page(3), third]


@torch.no_grad()
@pytest.mark.parametrize("rule", RULES)
def test_a_packed_pass_gives_the_logits_of_separate_examples(rule):
    row = nano_row(model := random_hpd(rule), *documents())
    wanted = [separate_logits(model, *sample) for sample in zip(row.samples, row.images, strict=True)]
    torch.testing.assert_close(packed_logits(model, row), torch.cat(wanted), atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["full", "srswa"])
def test_the_triton_kernels_give_the_gradients_of_separate_examples(rule, triton_device):
    model = random_hpd(rule).to(triton_device)
    model.encoder.requires_grad_(False)
    del model.decoder.layers[1:]
    row, found = nano_row(model, documents()[0]), []
    for model.decoder.backend in ("triton", "reference"):
        is_packed = model.decoder.backend == "triton"
        logits = packed_logits(model, row) if is_packed else separate_logits(model, *row.samples, *row.images)
        gradients = torch.autograd.grad(F.cross_entropy(logits, row.labels), [*model.decoder.parameters()])
        found.append((logits, gradients))
    torch.testing.assert_close(found[0][0], found[1][0], atol=1e-4, rtol=0)
    for ours, wanted in zip(found[0][1], found[1][1], strict=True):
        assert (ours - wanted).norm() <= 1e-3 * wanted.norm() + 1e-8


def test_the_forked_target_and_what_is_supervised():
    model, box = random_hpd("rswa"), (0, 0, 31, 62)
    page = Page(1, (Block("text", "A", box), Block("image", box=box), Block("text", "B", box)))
    row = nano_row(model, [page])
    (sample,), header = row.samples, "<BLOCK>text[0, 0, 31, 62]<FORK>"
    trunk = f"<PAGE>{header}<BLOCK>image[0, 0, 31, 62]{header}<eos>"
    assert model.detokenize(sample.target) == f"{trunk}<CHILD>A<eos><CHILD>B<eos>"
    assert model.detokenize(row.labels[row.labels != IGNORE].tolist()) == f"{trunk}A<eos>B<eos>"
    assert (row.labels[row.ids == model.config.eos_token] == IGNORE).all()
    loss = Learner(model)(row, Totals.of(row.samples))[1]["loss"]
    torch.testing.assert_close(loss, F.cross_entropy(packed_logits(model, row), row.labels))

    model.switch_forks(False)  # the model itself then writes <CHILD>
    serial = nano_row(model, [page])
    assert model.detokenize(serial.labels[serial.labels != IGNORE].tolist()).count("<CHILD>") == 2


@pytest.mark.parametrize("marker", ["<BLOCK>", "<FORK>", "<CHILD>", "<PAGE>", "<eos>"])
def test_a_label_that_holds_a_marker_trains_as_text(marker):
    model = random_hpd("rswa")
    target = model.target([[Block("text", f"a{marker}b")]])
    child = target[target.index(model.config.decoder.forks.child_token) + 1 : -1]
    assert child == [token for letter in f"a{marker}b" for token in model.tokenize(letter)]


def test_forks_need_the_dialect():
    with pytest.raises(InputError, match="dialect=hpd"):
        random_nano("rswa").switch_forks(True)
