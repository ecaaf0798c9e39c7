"""From a page's uint8 pixels to its features, in every family."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from accelerate import init_empty_weights
from PIL import Image
from transformers.models.unlimited_ocr.modeling_unlimited_ocr import UnlimitedOcrSamVisionAttention

import ucr
from benchmarks import pretend_gpu
from model.small_models import small_granite, small_v1, write_small_hpd
from pretend import on_pretend_gpu
from ucr.engine.scheduler import Engine
from ucr.model.loading import load_without_weights, new_model


def noise(width, height):
    return Image.fromarray(np.random.default_rng(width).integers(0, 256, (height, width, 3), dtype=np.uint8))


def tiled_unlimited():
    """Like the released encoder, it has a global block, and tiles for which it resizes its tables."""
    nano = new_model("nano").config
    sam = nano.vision["sam_config"] | {"image_size": 64, "num_hidden_layers": 2, "global_attn_indexes": [1]}
    views = replace(nano.views, mode="gundam", global_size=64, tile_size=32, max_tiles=6)
    model = small_v1(vision=nano.vision | {"sam_config": sam}, views=views)
    for name, weight in model.named_parameters():
        if "rel_pos" in name:
            torch.nn.init.normal_(weight)
    return model


def small(family, folder):
    if family == "internvl":
        write_small_hpd(folder)
        return ucr.load_model(folder, device="cpu")
    return small_granite(folder) if family == "idefics3" else tiled_unlimited()


@pytest.mark.parametrize("family", ["unlimited", "idefics3", "internvl"])
@on_pretend_gpu
def test_pages_share_passes_that_never_wait_and_their_pixels_travel_as_bytes(device, family, tmp_path):
    model, images = small(family, tmp_path), [noise(64, 90), noise(90, 60), noise(70, 100)]
    wanted = torch.cat([model.encode([image], 1) for image in images])
    views = [view for image in images for view in model.views_of(image, 1).views]
    passes = []
    model.to(device).encoder.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    with pretend_gpu.counting() as counts:
        found = model.encode(images, 1)
    assert not counts.waits, counts
    assert counts.uploaded_bytes.total() == sum(3 * view.side**2 for view in views), counts
    assert sum(passes) == len(views) and len(passes) <= 3 and max(passes) >= 8, passes
    torch.testing.assert_close(found.cpu(), wanted, atol=1e-4, rtol=1e-4)


def test_a_gpu_takes_four_global_views_of_the_released_size_in_a_pass():
    with init_empty_weights():
        encoder = new_model("unlimited").encoder
    assert [encoder.views_per_pass(1024, on_gpu) for on_gpu in (False, True)] == [1, 4]


@pytest.mark.parametrize("size", [1, 8, 16, 20])
def test_relative_positions_are_those_of_transformers(size):
    attention = tiled_unlimited().encoder.tower.sam_encoder.layers[1].attn
    wanted = UnlimitedOcrSamVisionAttention.get_rel_pos(attention, size, size, attention.rel_pos_h)
    assert torch.equal(attention.get_rel_pos(size, size, attention.rel_pos_h), wanted)


@pytest.mark.parametrize(
    "settings",
    [{}, {"image_mean": [0.4, 0.5, 0.6], "image_std": 0.3}, {"do_normalize": False}, {"do_rescale": False}],
)
def test_idefics3_normalises_as_its_processor_says(tmp_path, settings):
    processor = small_granite(tmp_path).released_processor
    vars(processor.image_processor).update(settings)
    processor.save_pretrained(tmp_path)
    model, page = load_without_weights(tmp_path), noise(64, 90)
    found = model.normalisation(torch.stack([view.pixels for view in model.views_of(page, 1).views]))
    assert torch.equal(found, processor.image_processor([page], return_tensors="pt")["pixel_values"][0])


def test_a_blank_tile_is_encoded_once_and_gives_the_same_features():
    model, image, seen = tiled_unlimited(), Image.new("RGB", (64, 96), "white"), []
    image.putpixel((9, 9), (255, 255, 254))
    page = model.views_of(image, 1)
    with torch.inference_mode():
        (wanted,) = model.encode_views([replace(page, views=[replace(x, blank=None) for x in page.views])])
        model.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
        twin = Engine(model).model
        for _ in range(2):
            torch.testing.assert_close(twin.encode([image], 1), wanted, atol=1e-4, rtol=1e-4)
    assert seen == [2, 1, 1, 1]  # the tiles, and then the global view
