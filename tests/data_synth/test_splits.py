"""No image is in two splits, and a page whose label is in doubt is in no sample."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_synth import curate, pack
from data_synth.curate.filters import FILTERS
from data_synth.rows import page_row
from data_synth.splitting import draw_held_out, settle
from sets import books, join_sets, make_set, pages_of, released_sets, shaded, shades_by_split
from support import index_of
from ucr.dataset.stored import open_dataset


def assert_apart(folder):
    found = shades_by_split(folder)
    assert found["train"] and found["eval"] and not found["train"] & found["eval"]
    data = open_dataset(folder)
    for split, samples in data.samples.items():
        assert set(data.pages.column("split")[samples.pages]) == {split}
    return found


def table(documents, blank=()):
    pages = [(name, image) for name, images in documents.items() for image in images]
    return index_of(
        document=[name for name, _ in pages],
        image_hash=[hash(f"{image:x}".encode()) for _, image in pages],
        tags=[["blank"] if image in blank else [] for _, image in pages],
    )


def test_the_hash_is_of_the_pixels_in_any_format_and_mode():
    image, hashes = Image.fromarray(np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)), set()
    for mode, kind in [("L", "PNG"), ("RGB", "BMP"), ("P", "GIF"), ("RGBA", "TIFF")]:
        image.convert(mode).save(file := io.BytesIO(), kind)
        hashes.add(page_row(Image.open(file), [], "", "", encoded=file.getvalue())["image_hash"])
    assert len(hashes) == 1
    assert page_row(Image.frombytes("L", (4, 6), image.tobytes()), [], "", "")["image_hash"] not in hashes


@pytest.mark.parametrize("as_one_book", [False, True])
def test_corrected_labels_of_held_out_images_are_not_trained_on(tmp_path, as_one_book):
    labelled = make_set(tmp_path / "labelled", [shaded(n, f"scan{n}") for n in range(30)])
    rows = [shaded(n, "book" if as_one_book else f"fixed{n}", n + 1, "fixed") for n in range(30)]
    corrected = make_set(tmp_path / "corrected", rows, eval_share=0 if as_one_book else 0.3)
    held_out = shades_by_split(labelled)["eval"] | shades_by_split(corrected)["eval"]
    assert assert_apart(join_sets([labelled, corrected], tmp_path / "joined"))["eval"] == held_out
    assert_apart(join_sets([labelled, corrected], tmp_path / "redrawn", eval_share=0.4, seed=1))
    keys = {"skip_filters": tuple(FILTERS), "workers": 0, "max_skew": None}
    curate.run(curate.Settings(inputs=[corrected, labelled], out=tmp_path / "curated", **keys))
    assert assert_apart(tmp_path / "curated")["eval"] == held_out


def test_joining_and_packing_mend_the_splits_of_version_2(tmp_path):
    labelled, _, leaking = released_sets(tmp_path)
    assert shades_by_split(leaking)["train"] & shades_by_split(leaking)["eval"]
    assert_apart(join_sets(leaking, tmp_path / "mended"))
    pack.run(pack.Settings(inputs=leaking, out=tmp_path / "packed"))
    assert_apart(tmp_path / "packed")
    again = make_set(tmp_path / "again", [shaded(n, f"again{n}") for n in range(12)], eval_share=0)
    assert assert_apart(join_sets([again, labelled], tmp_path / "mixed")) == shades_by_split(labelled)


def test_a_cover_sheet_and_blank_pages_move_no_document(tmp_path):
    plain, rows = make_set(tmp_path / "plain", books()), books()
    rows += [shaded(200, f"book{n}", 4) for n in range(8)] + [shaded(200, "the cover alone")]
    rows += [shaded(255 - n // 2, f"book{n}", 5, tags=["blank"]) for n in range(8)]
    found = assert_apart(make_set(tmp_path / "set", rows))
    assert {x for x in found["eval"] if x < 200} == shades_by_split(plain)["eval"] and 200 in found["train"]
    assert "whose image is also in the other split" in (tmp_path / "set/report.html").read_text()


def test_copies_and_excerpts_go_with_their_document_and_long_chains_are_cut():
    pages = table({"a": [1, 2, 3], "copy": [3, 2, 1], "excerpt": [3, 9], "b": [4, 5]})
    held_out, in_eval = settle(pages, np.arange(10) < 3, is_drawn=False)
    assert held_out.tolist() == in_eval.tolist() == [True] * 8 + [False] * 2
    chain = table({f"d{n}": [n, n + 1] for n in range(200)})
    wanted = draw_held_out(chain, 0, 0.1)
    assert (settle(chain, wanted, is_drawn=True).held_out == wanted).all()


def test_rounds_of_corrections_make_no_page_of_a_held_out_book_common():
    pages = table({"book": range(10), "first": range(9), "second": range(8), "other": [20]})
    assert settle(pages, np.arange(28) < 10, is_drawn=False).in_eval.tolist() == [True] * 27 + [False]


def test_copies_do_not_raise_the_share_of_eval():
    pages = table({f"{copy}/{n}": [n] for copy in range(6) for n in range(1000)})
    assert settle(pages, draw_held_out(pages, 0, 0.1), is_drawn=True).in_eval.mean() == pytest.approx(
        0.1, abs=0.03
    )


@given(st.lists(st.lists(st.integers(0, 15), min_size=1, max_size=4), min_size=1, max_size=20), st.booleans())
def test_each_image_and_each_document_has_one_split(images, is_drawn):
    pages = table({f"d{n}": found for n, found in enumerate(images)}, blank=[0])
    wanted = draw_held_out(pages, len(images), 0.3)
    held_out, in_eval = settle(pages, wanted, is_drawn=is_drawn)
    for column, flags in (("image_hash", in_eval), ("document", held_out)):
        assert not set(pages.column(column)[flags]) & set(pages.column(column)[~flags])
    assert is_drawn or held_out[wanted].all()


def test_pages_that_disagree_are_stored_and_counted_but_in_no_sample(tmp_path, caplog):
    rows = books()
    for row in rows[1::3]:
        row["tags"] = ["disagrees", "disagrees: words are missing"]
    source = make_set(tmp_path / "set", rows, eval_share=0)
    assert sorted(open_dataset(source).samples["train"].pages) == [n for n in range(24) if n % 3 != 1]
    assert len(pages_of(source)) == 24 and "8 of 24 pages are in no sample" in caplog.text
    assert "8 pages whose label disagrees" in (source / "report.html").read_text()
    assert (
        len(open_dataset(join_sets(source, tmp_path / "all", keep_disagreeing=True)).samples["train"].pages)
        == 24
    )

    unchecked = make_set(tmp_path / "unchecked", books(), eval_share=0)
    assert len(open_dataset(join_sets([unchecked, source], tmp_path / "both")).samples["train"].pages) == 16

    keys = {"skip_filters": tuple(FILTERS), "workers": 0, "duplicate_edit": None, "max_skew": None}
    curate.run(curate.Settings(inputs=source, out=tmp_path / "curated", **keys))
    assert open_dataset(tmp_path / "curated").manifest["dropped"] == {"label disagrees with the page": 8}
    assert open_dataset(make_set(tmp_path / "none", rows[1::3])).manifest["samples"] == {"train": 0}
