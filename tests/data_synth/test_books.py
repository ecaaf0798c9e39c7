from pathlib import Path
from random import Random

import pytest

from data_synth import books
from data_synth.books import scanned_books


def found(names):
    paths = [Path("folder", name if "." in name[-5:] else f"{name}.jpg") for name in names]
    Random(0).shuffle(paths)
    return sorted([path.stem for path in book] for book in scanned_books(paths))


@pytest.mark.parametrize(
    "names",
    [
        "p1,p2,p10",
        "1,2,3",
        "scan_0001,scan_0002",
        "IMG_0412,IMG_0413,IMG_0419,IMG_0533",
        "page 1 of 20,Page 2 of 20",
        "report-2024_001,report-2024_002",
        "Scan,Scan 1,Scan 2",
        "book (1),book (2)",
        "cover,p_i,p_ii,p1,p2,back",
        "001_left,001_right,002_left",
        "01_title,02_foreword,03_poem",
        "scan_07_p5,scan_08_p6,scan_09_p7",
        "IMG_20240105_095958,IMG_20240105_100012,IMG_20240105_100101",
        "IMG_0001_1L,IMG_0001_2R,IMG_0002_1L,IMG_0002_2R",
        "scan001-1,scan001-2,scan002-1",
        "ch1_p001,ch1_p002,ch2_p003,ch3_p004",
        "0001,0002,0003_blank,0004,0005_blank",
        "001_55a54008,002_ab12,003_ff",
        "第1页,第2页",
    ],
)
def test_numbered_scans_are_one_book_in_page_order(names):
    assert found(names.split(",")) == [names.split(",")]


@pytest.mark.parametrize(
    "names",
    [
        "letter,menu,receipt",
        "letter1,menu2,receipt3",
        "invoice_1043,invoice_2210,invoice_87311",
        "3f2a9c,77b1e0,a41d07",
        "IMG_20240105_095958,IMG_20240105_181500,IMG_20240311_100101",
        "cover,p1",
    ],
)
def test_unrelated_images_are_no_book(names):
    assert found(names.split(",")) == []


def test_books_are_told_apart_by_name_and_by_folder():
    names = ["doc1_p1", "doc1_p2", "doc2_p1", "doc2_p2", "doc3_p1", "atlas-1", "atlas-2", "menu", "cover"]
    assert found(names) == [["atlas-1", "atlas-2"], ["doc1_p1", "doc1_p2"], ["doc2_p1", "doc2_p2"]]
    assert found(["a/1", "b/2"]) == []


def test_a_series_too_long_for_a_book_is_cut(monkeypatch):
    monkeypatch.setattr(books, "MAX_BOOK", 3)
    assert found(list("12345")) == [["1", "2", "3"], ["4", "5"]]
