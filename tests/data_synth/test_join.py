from dataclasses import replace
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_synth.assemble import assemble
from data_synth.dataset import stream_rows
from data_synth.join import Joining, join, sample_blocks
from data_synth.rows import page_row
from data_synth.synthesis import Recipe, synthesise
from dictation import dictate
from support import NANO, index_of, random_nano, sample_sizes
from train.samples import Samples
from ucr import Block
from ucr.convert.parse import Reader
from ucr.dataset.stored import open_dataset
from ucr.document import Pages
from ucr.model.config_files import load_processor
from ucr.model.loading import load_model, save_model

V1 = Joining(seed=0, single_share=0.9, min_pages=2, max_pages=50)
RECIPE = Recipe(**vars(V1) | {"consecutive_share": 1, "eval_share": 0.3}, style="nano", pages=90)


def row(document, number, *blocks):
    return page_row(
        Image.new("L", (8, 8)), blocks, f"{document}/{number}", "x", document=document, number=number
    )


def test_nine_single_pages_to_one_sample_of_up_to_fifty():
    lengths = sample_sizes(20000, V1.single_share, V1.min_pages, V1.max_pages)
    assert lengths.count(1) / len(lengths) == pytest.approx(0.9, abs=0.015)
    assert set(lengths) == set(range(1, 51))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.sampled_from([0, 0.5, 1]), st.integers(0, 99))
def test_each_page_is_dealt_once_and_kept_documents_stay_in_order(lengths, share, seed):
    places = [(str(document), n) for document, length in enumerate(lengths) for n in range(1, length + 1)]
    Random(seed).shuffle(places)
    pages = index_of(document=[x for x, _ in places], number=[x for _, x in places])
    dealt = join(
        pages, np.ones(len(places), bool), replace(V1, seed=seed, consecutive_share=share), None
    ).pages
    assert sorted(dealt) == list(range(len(places)))
    if share == 1:
        assert all(
            places[dealt[i - 1]] == (places[p][0], places[p][1] - 1)
            for i, p in enumerate(dealt)
            if places[p][1] > 1
        )


def test_links_survive_only_between_true_neighbours():
    start, end = Block("text", "a", continues=True), Block("text", "b", appends=True)
    columns = [Block("table", "c", continues=True), Block("table", "d", appends=True)]
    first, second = row("x", 1, *columns, start), row("x", 2, end)
    assert sample_blocks([first, second]) == [[*columns, start], [end]]
    cut = [[*columns, Block("text", "a")], [Block("text", "b")]]
    assert sample_blocks([first, row("y", 2, end)]) == sample_blocks([first, row("x", 3, end)]) == cut
    assert sample_blocks([second, first]) == cut[::-1]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("join") / "data"
    synthesise(replace(RECIPE, document_pages=(3, 9)), folder)
    return folder


@pytest.mark.parametrize("split", ["train", "pages"])
def test_training_never_sees_a_held_out_document(stored, split):
    data = open_dataset(stored)
    documents = data.pages.column("document")
    held_out = set(documents[data.samples["eval"].pages])
    samples = Samples.open(random_nano("rswa"), stored, split)
    seen = {documents[page] for index in range(len(samples)) for page in samples.read(index).pages}
    assert held_out and seen == set(documents) - held_out


def test_long_samples_fill_their_budget_and_never_pass_it(stored, tmp_path):
    assemble(
        stream_rows(stored), replace(V1, single_share=0, max_tokens=8000, consecutive_share=0.5), tmp_path
    )
    samples = Samples.open(random_nano("srswa"), tmp_path, "train")
    lengths = sorted(len(samples.read(index)) for index in range(len(samples)))
    assert lengths[-1] <= 8000 and lengths[len(lengths) // 2] > 7200


def test_tokens_without_torch_are_those_of_nano(stored):
    pages, model = sample_blocks(list(stream_rows(stored))[:9]), load_model(NANO)
    assert load_processor("nano").prompt([(256, 256)] * 9) == model.prompt([(256, 256)] * 9)
    assert load_processor("nano").target(pages) == model.target(pages)


@pytest.mark.parametrize("separator", ["<PAGE>", "<page>"])
def test_a_separator_is_trained_saved_and_read_back(separator, tmp_path, monkeypatch):
    pages = [[Block("text", "one", (1, 2, 3, 4))], [Block("text", "two", (1, 2, 3, 4))]]
    model = random_nano("rswa")
    with_token = model.target(pages)
    model.switch_separator(separator)
    assert model.target(pages) == with_token

    # As in Unlimited-OCR, whose separator is ordinary text.
    model.config = replace(
        model.config, dialect="unlimited-1", decoder=replace(model.config.decoder, page_token=None)
    )
    model.switch_separator(separator)
    save_model(model, tmp_path / "model")
    model = load_model(tmp_path / "model")
    text = model.detokenize(model.target(pages)[:-1])
    assert text.count(separator) == 2
    dictate(monkeypatch, model, text)
    document = Reader(model).read(Pages.of([Image.new("RGB", (9, 9))] * 2))
    assert [list(page.blocks) for page in document.pages] == pages
