import re
from collections import Counter
from dataclasses import replace
from html import unescape
from html.parser import HTMLParser
from itertools import pairwise
from random import Random

import pytest
from PIL import Image

from data_synth import parts, report
from data_synth.assemble import assemble
from data_synth.dataset import stream_rows
from data_synth.join import Joining, sample_blocks
from data_synth.report import REPORT, gallery, supervision, write_report
from data_synth.report.census import Breaks, take_census
from data_synth.rows import Dropped, page_row
from support import python
from ucr import Block, InputError
from ucr.dataset.stored import open_dataset
from ucr.model.config_files import load_processor

JOINING = Joining(seed=0, single_share=0.3, min_pages=2, max_pages=5, consecutive_share=0.7, eval_share=0.3)
WHITE = Image.new("L", (32, 48), 255)
BOX = (100, 200, 600, 450)


def random_rows(count):
    rng = Random(0)
    for index in range(count):
        links = ({"continues": rng.random() < 0.3, "appends": rng.random() < 0.3} for _ in range(index % 5))
        blocks = [
            Block(rng.choice(["text", "text", "table"]), f"word {index}", BOX, **link) for link in links
        ]
        tags = rng.sample(["rotated", "cluster:0", "cluster:1"], rng.randint(0, 2))
        where = {"document": f"d{index // 6}", "number": index % 6 + 1}
        yield page_row(
            Image.new("L", WHITE.size, index), blocks, f"p{index}", rng.choice("ab"), tags=tags, **where
        )


def make(folder, items, joining=JOINING, origin=None):
    assemble(items, joining, folder, origin)
    return (folder / REPORT).read_text(encoding="utf-8")


def target_of(html):
    """The text of the last view of tokens."""
    view = re.findall(r'<pre class="tokens target">(.*?)</pre>', html, re.S)[-1]
    return unescape(re.sub(r"<sub>\d</sub>|</?span>|↵", "", view))


def test_the_census_equals_a_count_page_by_page(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "GROUP_ROWS", 7)
    monkeypatch.setattr(parts, "PART_ROWS", 40)
    make(tmp_path, random_rows(150))
    rows, data = list(stream_rows(tmp_path)), open_dataset(tmp_path)
    census = take_census(data)
    assert len(data.pages.parts) > 1

    def breaks(pairs):
        cut = [sample_blocks([rows[a], rows[b]])[1] for a, b in pairs]
        alone = [sample_blocks([rows[b]])[0] for _, b in pairs]
        differ = (
            [x.appends for x in one] != [x.appends for x in other]
            for one, other in zip(cut, alone, strict=True)
        )
        return Breaks(len(pairs), sum(differ))

    assert list(census.splits) == ["train", "eval"]
    for name, split in census.splits.items():
        samples = list(data.samples[name])
        own = sorted(row for sample in samples for row in sample)
        counts = Counter(("block", block["label"]) for row in own for block in rows[row]["blocks"])
        counts.update(("tag", tag) for row in own for tag in rows[row]["tags"])
        counts.update(("labeller", rows[row]["labeller"]) for row in own)
        assert {trait: n for trait, n in split.counts.items() if trait[0] != "cut"} == counts
        assert split.documents == len({rows[row]["document"] for row in own})
        assert split.mixed == sum(len({rows[row]["document"] for row in x}) > 1 for x in samples) > 0
        assert split.in_samples == breaks([pair for sample in samples for pair in pairwise(sample)])
        assert split.in_documents == breaks([(row - 1, row) for row in own if rows[row]["number"] > 1])
        assert 0 < split.in_samples.cut < split.in_documents.cut


def test_text_stays_text_and_nothing_is_fetched(tmp_path):
    text = '"><script>alert(1)</script><img src=x onerror=alert(1)>{{ 7 * 7 }}'
    row = page_row(WHITE, [Block(text, text, BOX)], text, text, tags=[text, f"{text}:{text}"])
    html = make(tmp_path, [row, Dropped(text + "\udcff", text, text)], origin={text: {text: text}})
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    assert "script" not in {tag for tag, _ in found}
    assert not any("onerror" in attributes for _, attributes in found)
    addresses = [a[key] for _, a in found for key in ("src", "href") if key in a]
    assert all(address.startswith(("#", "data:image/jpeg")) for address in addresses)
    assert text in {attributes.get("title") for _, attributes in found}


def test_a_cut_item_is_shown_on_both_pages_and_in_the_tokens(tmp_path):
    halves = [Block("text", "上半 <b>", BOX, continues=True), Block("text", "下半", BOX, appends=True)]
    rows = [page_row(WHITE, [x], f"p{n}", "a", document="d", number=n) for n, x in enumerate(halves, 1)]
    html = make(tmp_path, rows, replace(JOINING, single_share=0, consecutive_share=1))
    assert re.findall(r'class="box (\w+)"', html) == ["continues", "appends"]
    assert "left: 10.0%; top: 20.0%; width: 50.0%; height: 25.0%" in html
    assert "100.0% <small>1 of 1" in html
    tokens = load_processor("nano")
    target = tokens.target([[half] for half in halves])
    assert target_of(html) == tokens.detokenize(target)
    assert "上<sub>3</sub>" in html
    assert f"Target: {len(target)} tokens" in html
    assert f"Prompt: {len(tokens.prompt([WHITE.size] * 2))} tokens" in html


def test_a_large_set_is_sampled_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "MEASURED_PAGES", 30)
    monkeypatch.setattr(report, "MAX_LISTED", 3)
    opened = []
    monkeypatch.setattr(gallery, "row_image", lambda row: opened.append(row) or WHITE)
    rare = page_row(WHITE, [Block("seal", "", BOX)], "the rare one", "a")
    dropped = [Dropped(f"lost{n}", "too dark") for n in range(5)] + [Dropped("odd", "locked", "why")]
    html = make(tmp_path, [*random_rows(200), rare, *dropped])
    assert re.search(r"train: from a seeded draw of \d+ of its \d+ samples", html)
    assert len(opened) == gallery.PAGES
    assert "the rare one" in html
    assert "<b>too dark</b>: 5" in html and "<b>locked</b>: 1" in html
    assert re.findall(r"lost\d", html) == ["lost0", "lost1", "lost2"] and "The other 2 are" in html


def test_a_long_target_is_shown_in_excerpts_that_add_up(tmp_path):
    blocks = [Block("text", "start" + "字" * 2000 + "end", BOX)]
    html = make(tmp_path, [page_row(WHITE, blocks, "p", "a")])
    assert re.fullmatch(
        r".*start字+<em>… [\d,]+ supervised tokens not shown …</em>字+end<eos>", target_of(html)
    )
    assert f"Target: {len(load_processor('nano').target([blocks])):,} tokens" in html


def test_a_damaged_image_and_a_refused_sample_are_named(tmp_path):
    nano = load_processor("nano")

    class OnePage(type(nano)):
        def prompt(self, sizes):
            if len(sizes) > 1:
                raise InputError("this model reads one page at a time")
            return super().prompt(sizes)

    make(tmp_path, [row | {"image": {"bytes": b"junk", "path": None}} for row in random_rows(30)])
    write_report(open_dataset(tmp_path), OnePage(nano.config, nano.tokenizer, None), tmp_path)
    html = (tmp_path / REPORT).read_text(encoding="utf-8")
    assert "image is damaged" in html
    assert re.search(r"refuses \d+ samples of train: this model reads one page", html)


@pytest.mark.slow
def test_another_process_writes_the_same_report_without_heavy_imports(tmp_path):
    html = make(tmp_path / "set", random_rows(60))
    (tmp_path / "set").rename(tmp_path / "moved")
    (tmp_path / "moved" / REPORT).unlink()
    script = (
        "import pathlib, sys; from data_synth import report;"
        "from ucr.model.config_files import load_processor;"
        "from ucr.dataset.stored import open_dataset; folder = pathlib.Path('moved');"
        "report.write_report(open_dataset(folder), load_processor('nano'), folder);"
        "assert not {'torch', 'matplotlib', 'datasets'} & set(sys.modules)"
    )
    python("-c", script, cwd=tmp_path)
    assert (tmp_path / "moved" / REPORT).read_text(encoding="utf-8") == html
