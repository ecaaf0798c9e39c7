"""A label may spell any special token or marker. It stays text in the target, and comes back as it was."""

from html import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import ucr
from dictation import changed, dictate
from model.small_models import small_v1
from ucr.document import Block, Document, get_dialect
from ucr.model.config_files import load_processor
from ucr.model.loading import new_model

BOX = (0, 0, 500, 500)
SPELLINGS = [
    *[
        "<eos>",
        "<bos>",
        "<image>",
        "<PAGE>",
        "<BLOCK>text[1, 2, 3, 4]<FORK>",
        "<CHILD>",
        "<MERGE>",
        "<|im_end|>",
    ],
    *[
        "<|det|>text [1, 2, 3, 4]<|/det|>",
        "<｜end▁of▁sentence｜>",
        "<|end_of_text|>",
        "<IMG_CONTEXT>",
        "</text>",
    ],
    *["<doctag>", "<title>", "<fcel>", "<nl>", "<page_break>", "<continues>", "<otsl_appends>", "</code>"],
]
texts = st.lists(st.sampled_from([*SPELLINGS, "a", " b ", "\nc"]), min_size=1, max_size=4).map("".join)


def page_of(text, dialect="unlimited-2"):
    text = text.strip()
    cell = escape(" ".join(text.split()), quote=False)
    blocks = [Block("text", text, BOX), Block("table", f"<table><tr><td>{cell}</td></tr></table>", BOX)]
    return (*blocks, Block("code", text, BOX)) if dialect.startswith("doctags") else tuple(blocks)


def special_tokens(processor, tokens):
    special = processor.tokenizer.get_added_tokens_decoder()
    return [token for token in tokens if token in special]


def check_round_trip(processor, text):
    name, end = processor.config.dialect, processor.config.eos_token
    page = page_of(text, name)
    target = processor.target([page])
    assert special_tokens(processor, target) == special_tokens(
        processor, processor.target([page_of("a", name)])
    )
    assert text.strip() in processor.detokenize(target)
    written = [token for token in target if token not in (end, processor.config.decoder.page_token)]
    assert processor.dialect.parse_page(processor.raw_output(written)) == page


@pytest.mark.parametrize("dialect", ["unlimited-1", "unlimited-2", "hpd", "doctags", "doctags-links"])
@settings(max_examples=40)
@given(texts | st.sampled_from(["<loc_1><loc_2>", "<page>", "< block >a", "<LEVEL2>"]))
def test_a_dialect_reads_back_text_that_spells_its_markers(dialect, text):
    pages = [page_of(text, dialect)] * 2
    assert [
        page.blocks for page in Document.from_raw(get_dialect(dialect).write(pages), dialect).pages
    ] == pages


@pytest.mark.parametrize("dialect", ["unlimited-1", "unlimited-2", "hpd"])
def test_text_never_becomes_a_special_token(dialect):
    processor = load_processor("nano")
    processor.add_tokens(["<|det|>", "<|/det|>", "<｜end▁of▁sentence｜>", "<|im_end|>", "<IMG_CONTEXT>"])
    processor.reconfigure(processor.config_for(dialect))
    settings(max_examples=40)(given(texts)(lambda text: check_round_trip(processor, text)))()


@pytest.mark.slow
def test_nor_for_granite_whose_ordinary_targets_are_its_own():
    processor = load_processor("granite-srswa")
    for spelling in SPELLINGS:
        check_round_trip(processor, f"{spelling} and {spelling}")
    page = page_of("List<T> and a < b", "doctags")
    plain = processor.tokenizer.encode(processor.dialect.write_page(page), add_special_tokens=False)
    assert processor.target([page])[1:-1] == plain.ids


def test_tables_keep_the_tokens_that_a_vocabulary_has_for_them():
    processor = load_processor("nano")
    processor.add_tokens(["<td>", "</td>"])
    assert processor.tokenizer.token_to_id("<td>") in processor.target([page_of("a")])


@pytest.mark.parametrize("dialect", ["unlimited-2", "hpd"])
@pytest.mark.parametrize(
    "text", ["a <PAGE> b", "<PAGE> opens", "see <BLOCK>…<FORK> or <MERGE> it", '"<PAGE>"']
)
def test_a_sentence_may_name_a_marker_in_output_that_has_no_tokens(dialect, text):
    processor = load_processor("nano")
    processor.reconfigure(processor.config_for(dialect))
    pages = [page_of(text)] * 2
    raw = processor.detokenize(processor.target(pages)[:-1])
    assert [page.blocks for page in Document.from_raw(raw, dialect).pages] == pages


@pytest.mark.parametrize("has_page_token", [True, False])
def test_a_model_that_writes_its_target_is_parsed_as_its_labels(monkeypatch, has_page_token):
    model = changed(new_model("nano").eval() if has_page_token else small_v1(), max_page_tokens=200)
    pages = [(Block("text", "End with <eos>, open with <PAGE> or <BLOCK>a<FORK>, see <image>", BOX),)] * 2
    dictate(monkeypatch, model, model.raw_output(model.target(pages)[:-1]))
    document = ucr.parse([Image.new("RGB", (64, 64))] * 2, model, check=False)
    assert [(page.blocks, page.status) for page in document.pages] == [(page, "ok") for page in pages]
