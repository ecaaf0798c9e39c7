from random import Random

import pytest

from eval import long
from eval.benches.folder import FolderConfig
from ucr import Block, Document, Page
from ucr.store.files import write_json, write_text


def prose(seed, words=60):
    rng = Random(seed)
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(words))


def test_distinct_counts_words_and_chinese_characters_and_no_markup():
    assert long.distinct("a b, a b. a", 2) == 2 / 4
    assert long.distinct("中文中文中", 2) == 2 / 4
    assert long.distinct("<td>a</td><td>b</td> ![](page1_1_2_3_4.jpg)", 2) == 1
    assert long.distinct("a b", 3) is None


@pytest.mark.parametrize("words", [1, 7, 200])
def test_a_loop_is_found_wherever_it_starts(words):
    piece = prose("piece", words) + " "
    for before in range(4):
        assert len(list(long.find_loops(prose(1, before * 7) + piece * 40 + prose(2)))) == 1
    assert not list(long.find_loops(prose(1) + piece * 4 + prose(2)))


def test_loops_are_counted_by_the_raw_output_unless_the_document_repeats_too():
    loop = "and so on " * 40
    assert long.looping_pages(loop + prose(1) + loop, None, prose(1), pages=5) == 2
    assert long.looping_pages(loop, None, prose(1) + loop, pages=5) == 0
    assert long.looping_pages("<tr><td></td></tr>" * 500, None, "", pages=1) == 0
    # The boxes differ, which defeats a ban on n-grams. The page was read again, and has lost these blocks.
    raw = "".join(f"<BLOCK>text[1, {n}, 9, {n + 1}]<FORK>the same again\n" for n in range(20))
    assert long.looping_pages("fine", Document((Page(1, (Block("text", "fine"),), raw), Page(2))), "", 2) == 1


def test_a_run_reports_loops_lost_pages_early_stops_speed_and_memory(run, tmp_path):
    texts = {"short": [prose(n) for n in range(2)], "long": [prose(n) for n in range(2, 8)]}
    written = {
        "short": texts["short"],
        "long": [texts["long"][0], "", texts["long"][2] + "\n\n" + "again " * 60],
    }
    for seconds, name in enumerate(texts, 1):
        write_text(tmp_path / f"own/{name}.md", "\f".join(texts[name]))
        pages = tuple(
            Page(n, (Block("text", text.split("\n")[0]),), f"<BLOCK>text<FORK>{text}")
            for n, text in enumerate(written[name], 1)
        )
        stats = {"tokens": 30, "seconds": seconds * 4, "peak_kv_bytes": seconds * 100}
        write_json(tmp_path / f"{name}.json", Document(pages, stats).to_dict())
        write_text(tmp_path / f"{name}.md", Document(pages).to_markdown("official"))
    code, metrics = run(FolderConfig(name="folder", ground_truth=tmp_path / "own"), predictions=tmp_path)
    wanted = {"loop_rate": 1 / 8, "pages_lost": 4, "early_stop_rate": 0.5, "pages_incomplete": 3}
    wanted |= {"pages_per_second": 8 / 12, "tokens_per_second": 5, "peak_kv_bytes": 200}
    assert (code, {key: metrics["summary"][key] for key in wanted}) == (1, wanted)
    assert [(row["page"], row["text_edit"]) for row in metrics["by_position"]] == [
        ("1", 0), ("2", pytest.approx(0.5, abs=0.01)), ("3-5", pytest.approx(2 / 3, abs=0.01)), ("6", 1),
    ]  # fmt: skip
    assert [(row["pages"], row["distinct_35"]) for row in metrics["by_length"]] == [("2", 1), ("6", 1)]


@pytest.mark.slow
def test_a_loop_of_a_megabyte_leaves_a_small_report(run, tmp_path):
    write_text(tmp_path / "own/a.md", prose(0))
    write_text(tmp_path / "a.md", "and so on " * 100_000)
    _, metrics = run(FolderConfig(name="folder", ground_truth=tmp_path / "own"), predictions=tmp_path)
    assert metrics["summary"]["loop_rate"] == 1
    assert metrics["summary"]["distinct_20"] < 1e-4
    assert (tmp_path / "out/report.html").stat().st_size < 50_000
