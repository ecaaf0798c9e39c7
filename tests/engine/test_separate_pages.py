"""A single-page model that reads several pages, against the same model on each page alone."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from PIL import Image

import ucr
from dictation import changed, preferring, steer
from model.small_models import SEPARATE, logits, small_deepseek, small_granite, write_small_hpd
from train.batches import IGNORE, Sample
from ucr.attention import ranges
from ucr.convert.journal import Journal
from ucr.convert.parse import Reader
from ucr.convert.reading import Reading
from ucr.document import Pages
from ucr.engine.scheduler import Engine
from ucr.engine.tasks import run_tasks
from ucr.model.adapting import adapt

SIZES = [(90, 120), (200, 60), (64, 64), (90, 120)]
IMAGES = [Image.effect_noise(size, 30 + 20 * n).convert("RGB") for n, size in enumerate(SIZES)]
PLAIN = ucr.Decoding(draft="none")


def small_internvl(folder):
    write_small_hpd(folder)
    return ucr.load_model(folder, device="cpu", forks=False)


@pytest.fixture(params=["deepseek", "internvl", pytest.param("granite", marks=pytest.mark.slow)])
def model(request, tmp_path):
    builders = {"deepseek": lambda _: small_deepseek(), "internvl": small_internvl, "granite": small_granite}
    return builders[request.param](tmp_path / "base")


@pytest.mark.parametrize("rule", ["full", "rswa", "srswa"])
def test_where_nothing_is_dropped_a_page_has_the_logits_that_it_has_alone(model, rule, monkeypatch):
    monkeypatch.setattr(ranges, "LOOKBACK", 0)
    texts, images = [model.tokenize(text) for text in ("First page", "", "The third")], IMAGES[:3]
    alone = [
        logits(model, [image], text)[-len(text) - 1 :] for image, text in zip(images, texts, strict=True)
    ]
    adapt(model, replace(SEPARATE, rule=rule, top_k=200))
    output = [token for text in texts for token in (model.config.decoder.page_token, *text)]
    known = min(alone[0].shape[1], model.config.decoder.page_token)  # the model's own tokens
    together = logits(model, images, output)[-len(output) :, :known]
    torch.testing.assert_close(together, torch.cat(alone)[:, :known], atol=2e-3, rtol=0)


def test_the_labels_end_each_page_and_never_ask_for_a_marker(model):
    adapt(model, SEPARATE)
    pages = [[ucr.Block("text", text, (0, 0, 500, 500))] for text in "ab"]
    a, b = (model.tokenize(model.dialect.write_page(blocks)) for blocks in pages)
    sample, marker, end = (
        Sample.of(model, [0, 1], pages, SIZES[:2]),
        model.config.decoder.page_token,
        model.config.eos_token,
    )
    assert (sample.target, sample.labels) == ([marker, *a, marker, *b, end], [IGNORE, *a, end, *b, end])


@pytest.fixture
def seen(monkeypatch):
    """The logits and choices of a random model, which is made to end each page after 25 tokens."""
    found = []

    def in_time(branch, logits):
        guard = branch.guard
        allowed = logits[: guard.page_token].index_fill(0, torch.tensor([guard.eos_token]), -torch.inf)
        token = guard.eos_token if guard.length == 25 else int(allowed.argmax())
        found.append((logits, token))
        return preferring(token, logits)

    steer(monkeypatch, in_time)
    return found


def separated(rule="srswa", **attention):
    adapt(model := small_deepseek(), replace(SEPARATE, rule=rule, **attention))
    for layer in model.decoder.layers:  # attention must weigh enough that reading a wrong key shows
        layer.self_attn.o_proj.weight.data *= 15
    return changed(model, max_page_tokens=70)


@pytest.mark.parametrize("chunk_pages", [None, 0, 3])
@pytest.mark.parametrize(("rule", "block_size"), [("full", 4), ("rswa", 4), ("srswa", 1)])
def test_chunks_equal_one_teacher_forced_sample(seen, rule, block_size, chunk_pages):
    # Blocks of one token, since a chunk moves the borders of longer ones.
    assert_teacher_forced(seen, separated(rule, block_size=block_size, top_k=40), chunk_pages)


def test_without_the_gate_every_page_stays_in_the_cache(seen):
    assert_teacher_forced(seen, separated(block_size=4, top_k=10, page_gate=False), chunk_pages=0)


def assert_teacher_forced(seen, model, chunk_pages):
    document = Reader(model, decoding=replace(PLAIN, chunk_pages=chunk_pages)).read(Pages.of(IMAGES))
    marker, end = model.config.decoder.page_token, model.config.eos_token
    output = [marker, *(marker if token == end else token for _, token in seen[:-1])]
    wanted = logits(model, IMAGES, output)[-len(output) :]
    torch.testing.assert_close(torch.stack([x for x, _ in seen]), wanted, atol=2e-3, rtol=0)
    assert [(page.status, page.forced) for page in document.pages] == [("ok", ())] * 4


def test_only_reuse_shows_a_page_the_one_before(seen):
    model, last_page = separated(), []
    for images, reuse in ((IMAGES[1:2], True), (IMAGES[:2], False), (IMAGES[:2], True)):
        Reader(model, decoding=replace(PLAIN, reuse=reuse, batch=1)).read(Pages.of(images))
        last_page.append(seen[-26][0])
    assert torch.equal(last_page[0], last_page[1]) and not torch.allclose(
        last_page[0], last_page[2], atol=0.01
    )


@pytest.mark.slow
def test_the_stats_count_the_blocks_that_the_routers_take_and_the_cache_stays_flat(seen):
    model, taken = separated(block_size=8), []
    model.decoder.backend = "reference"  # whose plain routers can be observed
    for router in model.decoder.routers:
        router.observed = 99
        router.observer = lambda _, __, blocks: taken.extend((blocks >= 0).sum(1).tolist())
    short = Reader(model, decoding=PLAIN).read(Pages.of(IMAGES[:1] * 2)).stats
    offered = [count for count in taken if count]
    assert short["blocks_offered"] == pytest.approx(sum(offered) / len(offered)) and min(offered) > 3
    long = Reader(model, decoding=PLAIN).read(Pages.of(IMAGES[:1] * 9)).stats
    assert (short["blocks_selected"], short["peak_kv_bytes"]) == (3, long["peak_kv_bytes"])
    assert "blocks_offered" not in Reader(separated("rswa"), decoding=PLAIN).read(Pages.of(IMAGES[:1])).stats


@pytest.mark.slow
@pytest.mark.parametrize("chunk_pages", [1, 3])
def test_a_stopped_reading_goes_on_to_the_same_pages(seen, tmp_path, chunk_pages):
    model, decoding = separated(), replace(PLAIN, chunk_pages=chunk_pages)

    def read(journal, stop_at=None):
        def on_change(reading):
            if len(reading.entries) == stop_at:
                raise KeyboardInterrupt

        reading = Reading(model, Pages.of(IMAGES), decoding, journal, on_change, check=False)
        list(run_tasks(Engine(model, decoding), reading.tasks()))
        return reading.document().pages

    with pytest.raises(KeyboardInterrupt):
        read(Journal(tmp_path), stop_at=2)
    assert read(Journal(tmp_path)) == read(None)


@pytest.mark.slow
def test_cached_features_give_the_same_pages_and_belong_to_their_pixels(seen, tmp_path, monkeypatch):
    model, cached = separated(), replace(PLAIN, feature_cache=tmp_path)
    wanted = Reader(model, decoding=PLAIN).read(Pages.of(IMAGES)).pages
    assert Reader(model, decoding=cached).read(Pages.of(IMAGES)).pages == wanted
    assert len(list(tmp_path.rglob("*.safetensors"))) == 4
    monkeypatch.setattr(model, "encode", None)
    assert Reader(model, decoding=cached).read(Pages.of(deepcopy(IMAGES))).pages == wanted
