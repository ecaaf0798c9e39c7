from collections import Counter
from random import Random
from statistics import fmean
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_synth.dataset import save_rows
from data_synth.rows import page_row
from support import random_nano, sample_sizes
from train import samples as samples_module
from train.batches import Sample
from train.samples import Samples
from train.stream import SampleStream
from ucr import Block, InputError

MODEL = SimpleNamespace(config=SimpleNamespace(decoder=SimpleNamespace(context=10**6)))


class Lengths(Samples):
    """A data set of which only the samples' lengths are real."""

    def __init__(self, lengths):
        self._samples, self._order = lengths, ("", [])

    def read(self, index):
        return Sample([0], [], range(self._samples[index] - 1), [0])


def stream_of(*sources, row_tokens, lookahead=256):
    return SampleStream(MODEL, [(Lengths(x), weight) for x, weight in sources], row_tokens, lookahead, seed=0)


@pytest.mark.parametrize(("alone", "among", "text"), [(278, 274, 290), (1517, 273, 900)], ids=["nano", "3B"])
def test_rows_of_the_v1_mix_are_97_percent_full(alone, among, text):
    rng = Random(0)
    lengths = [
        sum((alone if pages == 1 else among) + int(text * rng.uniform(0.3, 1.7)) for _ in range(pages))
        for pages in sample_sizes(20000, 0.9, 2, 50)
    ]
    stream = stream_of((lengths, 1), row_tokens=32768)
    fills = [sum(map(len, stream.next_row())) / 32768 for _ in range(400)]
    assert fmean(fills) >= 0.97 and fmean(fills[-100:]) >= 0.97 and max(fills) <= 1


@given(st.lists(st.integers(1, 130), min_size=1, max_size=30), st.integers(1, 40), st.integers(0, 9))
def test_no_sample_is_lost_or_repeated_and_a_restored_stream_goes_on(lengths, lookahead, rows):
    lengths.append(50)
    stream, restored = (stream_of((lengths, 1), row_tokens=100, lookahead=lookahead) for _ in range(2))
    taken = [sample.index for _ in range(rows) for sample in stream.next_row()]
    drawn = [Lengths(lengths).shuffled(position, 0) for position in range(stream.state.positions[0])]
    assert Counter(taken + [x.index for x in stream.state.waiting]) == Counter(
        i for i in drawn if lengths[i] <= 100
    )
    assert stream.skipped == sum(lengths[index] > 100 for index in set(drawn))
    restored.restore(stream.state)
    assert [restored.next_row() for _ in range(5)] == [stream.next_row() for _ in range(5)]


def test_sources_are_mixed_by_weight_whatever_their_size():
    stream = stream_of(([10] * 7, 3), ([10] * 900, 1), row_tokens=1000, lookahead=1)
    assert Counter(sample.source for sample in stream.next_row()) == {0: 75, 1: 25}


def test_a_large_set_is_shuffled_anew_each_epoch(monkeypatch):
    monkeypatch.setattr(samples_module, "LARGE", 10)
    first, second = ([Lengths([1] * 50).shuffled(epoch * 50 + n, 0) for n in range(50)] for epoch in (0, 1))
    assert first != second and sorted(first) == sorted(second) == list(range(50))


def test_a_bad_record_is_named(tmp_path):
    image = Image.new("L", (8, 8))
    rows = [page_row(image, [Block("text", text)], f"book.pdf#page={n}", "x") for n, text in enumerate("ab")]
    rows[0]["width"] = 0
    rows[1]["image"]["bytes"] = b"not an image"
    save_rows(tmp_path, rows, {"train": [[0], [1]]})
    samples = Samples.open(random_nano("srswa"), tmp_path, "train")
    with pytest.raises(InputError, match=r"sample 0 of train \(from book.pdf#page=0\): a page has no width"):
        samples.read(0)
    with pytest.raises(InputError, match=r"row 1 of pages \(book.pdf#page=1\)"):
        samples.images(samples.read(1))
    save_rows(tmp_path, rows, {"train": [[0], [7]]})
    with pytest.raises(InputError, match="a sample of train lists page 7 of 2"):
        Samples.open(None, tmp_path, "train")
