"""What the page shows, against what the model computed while it decoded."""

from collections import defaultdict
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

import ucr
from model.small_models import SEPARATE, small_granite, small_v1
from pretend import on_pretend_gpu
from support import NANO, NANO_HPD, nano_pages, random_nano
from ucr.attention.keys import CachedKeys
from ucr.document import Pages
from ucr.engine.guard import PageGuard
from ucr.engine.options import Decoding
from ucr.engine.scheduler import Engine
from ucr.model.adapting import adapt
from ucr.nano import pages as nano
from ucr.viewer.data import token_texts
from ucr.viewer.transcript import prompts_for, transcribe
from ucr.viewer.weights import IMAGE_KEYS, Weights, weigh
from ucr_kernels import reference

pytestmark = pytest.mark.slow


def transcribed(model, images, **decoding):
    (prompt,) = prompts_for(model, [image.size for image in images])
    return transcribe(Engine(model, Decoding(reuse=False, **decoding)), Pages.of(images), prompt, 10_000)


def weighed(model, transcript):
    parts = [vars(part).values() for part in weigh(model.decoder, transcript)]
    return Weights(*map(torch.cat, zip(*parts, strict=True)))


def rendered(count):
    return [nano.render(page.blocks).convert("RGB") for page in nano_pages(count)]


def separate_granite(folder):
    model = small_granite(folder)
    adapt(model, replace(SEPARATE, sigma=1.0))
    model.reconfigure(replace(model.config, max_page_tokens=24))
    return model.eval()


def forking(_):
    model = ucr.load_model(NANO_HPD, kernels="reference")
    model.switch_attention(replace(model.config.decoder.attention, top_k=12))
    return model


MODELS = {
    "srswa": lambda _: random_nano("srswa"),
    "no gate": lambda _: random_nano("srswa", page_gate=False),
    "full": lambda _: random_nano("full"),
    "swa": lambda _: random_nano("swa"),
    "rswa, no page token": lambda _: small_v1(max_page_tokens=24),
    "per_page": separate_granite,
    "forks": forking,
}


@pytest.mark.parametrize("case", MODELS)
def test_the_weights_are_those_with_which_the_model_decoded(tmp_path, case):
    """A step's weights, applied to the values, must give what attention returned in that decode step."""
    model, outputs, chances = MODELS[case](tmp_path), defaultdict(dict), []
    model.decoder.backend, real_attend, real_choose = "reference", CachedKeys.attend, PageGuard.choose

    def places(layout):
        return zip(layout.position.tolist(), layout.fork.tolist(), strict=True)

    def attend(keys, layer, q, k, v, route):
        attended = real_attend(keys, layer, q, k, v, route)
        outputs[layer] |= zip(places(keys.layout), zip(v, attended, strict=True), strict=True)
        return attended

    def choose(guard, logits, best=None):
        token = real_choose(guard, logits, best)
        chances.append(float(logits.softmax(-1)[token]))
        return token

    with patch.object(CachedKeys, "attend", attend), patch.object(PageGuard, "choose", choose):
        # The cap on forks leaves a <FORK> of the first page without a child.
        transcript = transcribed(model, rendered(2), max_page_tokens=40, max_forks=1, draft="none")
    layers = []
    with model.decoder.observed_by(layers.append):
        found = weighed(model, transcript)
    assert sorted(found.probabilities.tolist()) == pytest.approx(sorted(chances), abs=1e-4)
    assert bool(transcript.layout.is_child.any()) == (case == "forks")

    tokens, queries = torch.tensor(transcript.tokens), [step.query for step in transcript.steps]
    is_prompt = torch.arange(len(tokens)) < len(transcript.prompt.tokens)
    is_image = is_prompt & (tokens == model.config.decoder.image_token)
    first_page = torch.nonzero(is_image)[: len(transcript.prompt.cells[0]), 0]
    is_in_view = reference.dense_mask(layers[0].ranges, None, len(tokens), torch.float32)[queries] == 0
    dense, where = [], list(places(transcript.layout))
    for x in layers:
        # With the identity as its values, the reference returns its weights.
        identity = torch.eye(len(tokens))[:, None].expand(-1, x.k.shape[1], -1)
        by_head = reference.attention(x.q, x.k, identity, x.ranges, x.selection)[queries]
        never_fed = (torch.zeros_like(x.k[0]), torch.zeros_like(x.q[0]))
        values, decoded = map(
            torch.stack, zip(*(outputs[x.layer].get(at, never_fed) for at in where), strict=True)
        )
        values = values.repeat_interleave(x.q.shape[1] // x.k.shape[1], dim=1)
        torch.testing.assert_close(
            torch.einsum("qhk,khd->qhd", by_head, values), decoded[queries], atol=2e-4, rtol=1e-3
        )
        dense.append(by_head.mean(1))
    dense = torch.stack([*dense, sum(dense) / len(dense)], dim=1)  # [Q, L + 1, T]

    kinds = [~is_in_view, *(is_in_view & x for x in (is_image, is_prompt & ~is_image, ~is_prompt))]
    torch.testing.assert_close(found.kinds, torch.stack([(dense * x[:, None]).sum(2) for x in kinds], dim=2))
    torch.testing.assert_close(found.pages[..., 0], dense[..., first_page].sum(2))
    torch.testing.assert_close(found.pages.sum(2), dense[..., is_image].sum(2))
    torch.testing.assert_close(found.key_shares, dense.gather(2, found.keys.clamp(min=0)) * (found.keys >= 0))
    torch.testing.assert_close(found.key_shares[..., :IMAGE_KEYS], (dense * is_image).topk(IMAGE_KEYS).values)
    torch.testing.assert_close(found.block_shares.sum(2), found.kinds[:, :-1, 0])
    attention = model.config.decoder.attention
    keys = found.blocks[..., None] + torch.arange(attention.block_size)
    gained = (dense[:, :-1] * ~is_in_view[:, None]).gather(2, keys.flatten(2).clamp(min=0)).view(keys.shape)
    torch.testing.assert_close(found.block_shares, gained.sum(3) * (found.blocks >= 0))
    assert ((found.blocks >= 0).sum(2) == found.offered.clamp(max=attention.top_k)[:, None]).all()
    assert bool(found.offered.max() > attention.top_k) == attention.visibility.selects


@pytest.mark.parametrize("folder", [NANO, NANO_HPD], ids=["serial", "forks"])
def test_nano_looks_at_the_glyph_that_it_writes(folder):
    model, pages = ucr.load_model(folder), nano_pages(2)
    transcript = transcribed(model, rendered(2))
    texts = [model.detokenize([transcript.tokens[step.token]]) for step in transcript.steps]
    output, starts = "".join(texts), torch.tensor([0, *map(len, texts)]).cumsum(0).tolist()
    image_keys = [i for i, token in enumerate(transcript.tokens) if token == model.config.decoder.image_token]
    cells = [(page, cell) for page, own in enumerate(transcript.prompt.cells) for cell in own]
    cell_of, strongest = dict(zip(image_keys, cells, strict=True)), weighed(model, transcript).keys[..., 0]
    for number, page in enumerate(pages):
        hits = []
        for block in page.blocks:
            if (at := output.find(block.text[:12])) < 0:  # it was misread
                continue
            for offset, place in enumerate(nano.cells(block)[:12]):
                row, column = divmod(place, nano.COLUMNS)
                x, y = (column + 0.5) / nano.COLUMNS, (row + 0.5) / nano.ROWS
                peaks = [cell_of[key] for key in strongest[starts.index(at + offset)].tolist()]
                areas = [cell.area for on, cell in peaks if on == number]
                hits.append(any(left < x < right and top < y < bottom for left, top, right, bottom in areas))
        # Of 256 cells, a few layers' peaks would hit one in a hundred by chance.
        assert len(hits) >= 12 and sum(hits) > len(hits) / 2, hits


@on_pretend_gpu
def test_a_gpu_gives_the_weights_of_the_cpu(device):
    here = ucr.load_model(NANO, device="cpu")
    there = ucr.load_model(NANO, device=device, dtype=torch.float32, kernels="reference")
    transcript = transcribed(here, rendered(1), max_page_tokens=8)
    moved = replace(transcript, features=transcript.features.to(device))
    torch.testing.assert_close(
        weighed(there, moved).kinds, weighed(here, transcript).kinds, atol=1e-3, rtol=0
    )


def test_a_character_of_several_tokens_is_shown_once():
    model = small_v1()
    assert token_texts(model, model.tokenize("a中<eos>")) == ["a", "", "", "中", "<eos>"]
