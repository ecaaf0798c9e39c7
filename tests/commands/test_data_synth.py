import string
from dataclasses import replace
from random import Random
from statistics import fmean

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_synth.marathon import Marathon
from data_synth.synthesis import Recipe, synthesise
from support import nano_pages, sample_sizes
from ucr import Block, InputError, read_dataset
from ucr.dataset.format import MANIFEST
from ucr.nano import pages as nano

RECIPE = Recipe(seed=0, pages=40, blank_share=0, single_share=0.5, min_pages=2, max_pages=4)


def test_pages_are_full_and_varied():
    pages = nano_pages(200)
    text = "".join(block.text for page in pages for block in page.blocks)
    assert len(text) / len(pages) >= 200
    assert fmean(len(page.blocks) for page in pages) >= 3
    assert set(string.ascii_letters + string.digits + ".,;:!?()") <= set(text)


@given(st.integers())
def test_all_ink_lies_in_the_boxes_and_spells_the_text(seed):
    blocks = nano.compose(Random(seed))
    image, codes = np.array(nano.render(blocks)), nano.glyph_grid(blocks)[0]
    for block in blocks:
        left, top, right, bottom = (round(x * 256 / 1000) for x in block.box)
        assert (image[top:bottom, right - 8 : right] < 255).any()
        image[top:bottom, left:right] = 255
    assert (image == 255).all()
    assert bytes(codes.flatten().tolist()).decode().split() == " ".join(b.text for b in blocks).split()


@given(st.integers(1, 200), st.floats(0, 1, allow_subnormal=False), st.integers())
def test_joining_uses_each_page_once(pages, single_share, seed):
    sizes = sample_sizes(pages, single_share, 3, 5, seed)
    assert sum(sizes) == pages and set(sizes[:-1]) <= {1, 3, 4, 5}


def test_a_data_set_opens_with_datasets_and_shares_no_text_with_marathon(tmp_path):
    synthesise(RECIPE, tmp_path / "data")
    data = datasets.load_dataset(str(tmp_path / "data"), cache_dir=tmp_path / "cache")
    row = data["pages"][0]
    assert row["image"].tobytes() == nano.render([Block.from_dict(x) for x in row["blocks"]]).tobytes()

    trained = {block["text"] for blocks in data["pages"]["blocks"] for block in blocks}
    suite = Marathon(seed=RECIPE.seed, documents=2, min_pages=20, max_pages=20).ground_truth()
    assert not trained & {
        b.text for document in suite.values() for page in document.pages for b in page.blocks
    }


def test_only_a_data_set_is_replaced(tmp_path):
    for seed in (1, 2):
        synthesise(replace(RECIPE, seed=seed), tmp_path / "data")
        assert next(read_dataset(tmp_path / "data")).source == f"nano/{seed}/0"
        (tmp_path / "data" / f"notes-{seed}").touch()
    assert len(list(tmp_path.glob("data/notes-*"))) == 2
    with pytest.raises(InputError, match="is not a data set"):
        synthesise(RECIPE, tmp_path)
    (tmp_path / "data" / MANIFEST).write_text('{"format_version": 4}')
    with pytest.raises(InputError, match="upgrade ucr"):
        read_dataset(tmp_path / "data")
