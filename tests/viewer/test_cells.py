"""Each family's map from image tokens to the page, against the features that its encoder computes."""

from dataclasses import replace
from random import Random

import pytest
import torch
from PIL import Image

import ucr
from model.small_models import small_granite, small_v1, write_small_hpd
from ucr.model.loading import new_model
from ucr.model.modes import in_mode

pytestmark = pytest.mark.slow


def nano_in(mode):
    model = in_mode(new_model("nano"), mode)
    model.config = replace(model.config, views=replace(model.views, global_size=64, tile_size=32))
    return model


def stretching_v1(_):
    model = small_v1()
    model.config = replace(model.config, views=replace(model.views, mode="small", tile_size=64))
    return model


def small_hpd(folder):
    write_small_hpd(folder)
    return ucr.load_model(folder, device="cpu")


def keep_to_cells(encoder):
    """Attention and padded convolutions would spread a change to other tokens."""
    for name, weight in encoder.named_parameters():
        if any(part in name for part in ("attn.proj.", "out_proj.", "o_proj.", "projection_layer.")):
            weight.zero_()
    for conv in encoder.modules():
        if isinstance(conv, torch.nn.Conv2d) and conv.padding == (1, 1):
            is_own = torch.tensor([False, True, conv.stride == (2, 2)])
            conv.weight *= is_own[:, None] & is_own


CASES = {
    "padded above": (lambda _: nano_in("base"), (256, 100), {"global view"}),
    "padded beside": (lambda _: nano_in("base"), (100, 256), {"global view"}),
    "mosaic": (lambda _: nano_in("gundam"), (300, 200), {"tiles", "global view"}),
    "stretched": (stretching_v1, (256, 100), {"global view"}),
    "granite": (small_granite, (300, 200), {"tiles", "global view"}),
    "granite, tall": (small_granite, (100, 300), {"tiles", "global view"}),
    "internvl": (small_hpd, (96, 64), {"tiles", "global view"}),
    "internvl, one tile": (small_hpd, (30, 30), {"tiles"}),
}


@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
def test_painting_a_cell_changes_its_own_token_most(tmp_path, case):
    build, size, views = CASES[case]
    model, page = build(tmp_path), Image.new("RGB", size, "white")
    keep_to_cells(model.encoder)
    cells, plain = model.image_cells(size, 1), model.encode([page], 1)
    assert len(cells) == len(plain) and {cell.view for cell in cells} == views

    def on_page(cell):
        """The middle of the cell's part of the page, in pixels."""
        left, top, right, bottom = (
            min(max(x, 0), 1) * side for x, side in zip(cell.area, size * 2, strict=True)
        )
        across, down = (right - left) / 6, (bottom - top) / 6
        return tuple(map(round, (left + across, top + down, right - across, bottom - down)))

    for view in views:
        own = [index for index, cell in enumerate(cells) if cell.view == view]
        shown = [
            i
            for i in own
            if cells[i].has_pixels and (box := on_page(cells[i]))[1] < box[3] and box[0] < box[2]
        ]
        for index in Random(0).sample(shown, min(len(shown), 8)):
            painted = page.copy()
            painted.paste("black", on_page(cells[index]))
            change = (model.encode([painted], 1) - plain).norm(dim=1)
            assert own[change[own].argmax()] == index
            assert not any(change[i] for i in own if not cells[i].has_pixels)


@pytest.mark.parametrize("size", [(301, 200), (77, 300), (64, 64), (900, 3)])
def test_a_padded_view_has_the_page_exactly_where_its_cells_say(size):
    model = nano_in("base")
    pixels = model.views_of(Image.new("RGB", size, "white"), 1).views[0].pixels
    rows, columns = torch.nonzero(pixels[..., 0] == 255).T
    (left, top, _, _), *_, (_, _, right, bottom) = (
        x.area for x in model.image_cells(size, 1) if x.has_pixels
    )
    for low, high, white in ((left, right, columns), (top, bottom, rows)):
        page = [(x - low) / (high - low) * len(pixels) for x in (0, 1)]
        assert page == pytest.approx([int(white.min()), int(white.max()) + 1])
