"""Pages are stored once, and the sets that refer to them stay whole."""

import json
import shutil
from pathlib import Path
from random import Random

import datasets
import pyarrow.parquet as pq
import pytest
from huggingface_hub import DatasetCard

from data_synth import counting, curate, merge, pack, parts
from data_synth.assemble import finish
from data_synth.curate.filters import FILTERS
from data_synth.dataset import new_set, stream_rows
from data_synth.join import Joining
from sets import books, join_sets, make_set, pages_of, released_sets, shaded
from ucr import Block, InputError, read_dataset
from ucr.dataset.format import MANIFEST, read_manifest
from ucr.dataset.parts import Part
from ucr.dataset.stored import open_dataset
from ucr.dataset.table import PageTable


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(parts, "GROUP_ROWS", 4)
    monkeypatch.setattr(parts, "PART_ROWS", 8)


@pytest.fixture
def load(tmp_path):
    return lambda folder, *config: datasets.load_dataset(str(folder), *config, cache_dir=tmp_path / "cache")


def curated(inputs, out, **keys):
    keys |= {"skip_filters": tuple(FILTERS), "duplicate_edit": None, "workers": 0}
    curate.run(curate.Settings(inputs=inputs, out=out, **keys))
    return out


def packed(inputs, out):
    pack.run(pack.Settings(inputs=inputs, out=out))
    return out


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_an_image_read_alone_is_what_arrow_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "GROUP_ROWS", 5)
    rng = Random(0)
    sizes = [0, 1, 3_000_000, 70_000, 2_000_000, *(rng.randrange(5000) for _ in range(18))]
    rows = [shaded(n, "d", n, encoded=rng.randbytes(size)) for n, size in enumerate(sizes)]
    written = parts.write_parts(rows, tmp_path)
    assert len(written) == 3 and list(PageTable.of_parts(written).rows(image=True)) == rows
    assert [x for part in written for x in pq.read_table(part.path)["image"].to_pylist()] == [
        row["image"] for row in rows
    ]


def test_read_dataset_gives_each_page_by_attribute_and_by_key(tmp_path):
    rows = books()
    rows[1]["blocks"] = [Block("code", "x = 1", language="python").to_dict()]
    page = pages_of(make_set(tmp_path, rows))[1]
    assert page.image.getpixel((0, 0)) == (1, 1, 1) and page["image"] is page.image
    assert page.blocks == (Block("code", "x = 1", language="python"),)
    assert [page[key] for key in ("document", "number", "tags")] == ["book0", 2, []]
    assert {page.split for page in read_dataset(str(tmp_path))} == {"train", "eval"}


def test_datasets_opens_every_config_and_never_a_stale_one(tmp_path, load):
    folder = make_set(tmp_path / "set", books(100))
    assert load(folder)["pages"][0]["source"] == "book33/2"
    make_set(folder, books())
    for config in DatasetCard.load(folder / "README.md").data["configs"]:
        load(folder, config["config_name"])._check_values_features()  # as push_to_hub does
    pages, samples = load(folder)["pages"], load(folder, "samples")
    assert [row["image"].tobytes() for row in pages] == [page.image.tobytes() for page in pages_of(folder)]
    held_out = sorted(page for sample in samples["eval"]["pages"] for page in sample)
    assert held_out == [n for n, page in enumerate(pages_of(folder)) if page.split == "eval"]


@pytest.mark.slow
def test_joining_and_curating_copy_no_image_and_move_with_their_sources(tmp_path, load, monkeypatch):
    tree = tmp_path / "tree"
    sources = [make_set(tree / "a", books()), make_set(tree / "b[2024]", books(24))]
    wanted = pages_of(sources[0]) + pages_of(sources[1])
    join_sets(sources, tree / "deep/joined")
    curated(tree / "deep/joined", tree / "curated", pages=9)
    assert all(page.encoded not in stored_bytes(tree / x) for x in ("deep", "curated") for page in wanted)

    moved = tree.rename(tmp_path / "moved")
    assert pages_of(moved / "deep/joined") == wanted
    assert list(load(moved / "deep/joined")["pages"]["source"]) == [page.source for page in wanted]
    shutil.rmtree(moved / "deep")  # a set depends only on those that store its pages
    kept, index = pages_of(moved / "curated"), load(moved / "curated")["pages"]
    images = load(moved / "curated", "stored")["pages"].select(index["image_row"])["image"]
    assert len(kept) == 9 and [x.tobytes() for x in images] == [page.image.tobytes() for page in kept]

    copy = packed(moved / "curated", tmp_path / "copy")
    digest = read_manifest(moved / "curated")["digest"]
    shutil.rmtree(moved / "a")
    with pytest.raises(InputError, match=r"refers to the pages of .*moved/a, where pages/.* is missing"):
        read_dataset(moved / "curated")
    assert pages_of(copy) == kept and read_manifest(copy)["digest"] == digest
    assert list(load(copy)["pages"]["tags"]) == [page.tags for page in kept]
    stored = stored_bytes(copy)
    assert {page.source for page in wanted if page.encoded in stored} == {page.source for page in kept}


def test_a_source_that_is_made_again_keeps_what_others_refer_to(tmp_path, caplog):
    source = make_set(tmp_path / "a", books())
    wanted = pages_of(join_sets(source, tmp_path / "joined"))
    shutil.copytree(tmp_path / "joined", tmp_path / "copied")
    make_set(source, books(30))
    join_sets(source, tmp_path / "joined")
    make_set(source, books(60))
    assert pages_of(tmp_path / "copied") == wanted and "copied refers to them" in caplog.text
    assert pages_of(tmp_path / "joined")[0].source == "book10/1"

    shutil.rmtree(tmp_path / "copied")
    join_sets(source, tmp_path / "joined")
    make_set(source, books(60))
    assert set(source.glob("pages/*")) == {part.path for part in open_dataset(source).pages.parts}


def test_a_set_that_moved_alone_still_opens_and_is_not_taken_for_deleted(tmp_path, caplog):
    source = make_set(tmp_path / "a", books())
    wanted = pages_of(join_sets(source, tmp_path / "x/joined"))
    (tmp_path / "y/z").mkdir(parents=True)
    moved = (tmp_path / "x/joined").rename(tmp_path / "y/z/joined")
    make_set(source, books(30))
    assert pages_of(moved) == wanted and "if that set is deleted" in caplog.text


def test_a_moved_set_stays_whole_while_another_takes_its_place(tmp_path):
    source = make_set(tmp_path / "data/a", books(count=2))
    wanted = pages_of(join_sets(source, tmp_path / "data/joined"))
    archived = (tmp_path / "data/joined").rename(tmp_path / "archived")
    for first in (30, 60):
        join_sets(source, tmp_path / "data/joined")
        make_set(source, books(first, 2))
    assert pages_of(archived) == wanted


def test_an_earlier_result_among_the_inputs_is_no_input(tmp_path):
    for first in (0, 30):
        source = make_set(tmp_path / "a", books(first, 2))
        assert pages_of(join_sets(tmp_path, tmp_path / "all")) == pages_of(source)


def test_urls_and_splits_that_are_paths_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = make_set(tmp_path / "a", books(count=2))
    for inputs, out in [(source, Path("s3://bucket/x")), (Path("s3://bucket/x"), source)]:
        with pytest.raises(InputError, match=r"s3://bucket/x: .* not at URLs"):
            packed(inputs, out)
    (source / MANIFEST).write_text(json.dumps(read_manifest(source) | {"samples": {"../index": 1}}))
    with pytest.raises(InputError, match="unknown split"):
        packed(source, tmp_path / "out")


@pytest.mark.parametrize("version", [2, 3])
def test_a_set_is_joined_curated_and_packed_in_place(tmp_path, version):
    folder = released_sets(tmp_path)[0] if version == 2 else make_set(tmp_path / "set", books())
    wanted, other = pages_of(folder), join_sets(folder, tmp_path / "other")
    assert not (other / "pages").exists()
    assert pages_of(join_sets(folder, folder, single_share=0)) == wanted
    assert len(kept := pages_of(curated(folder, folder, pages=5))) == 5
    assert pages_of(packed(folder, folder)) == kept and pages_of(other) == wanted


def test_a_join_of_version_2_sets_opens_with_datasets(tmp_path, load):
    joined = join_sets(released_sets(tmp_path)[:2], tmp_path / "joined")
    assert list(load(joined)["pages"]["split"]) == [page.split for page in pages_of(joined)]


def test_the_users_readme_stays_and_the_set_still_opens(tmp_path, load):
    folder = released_sets(tmp_path)[0]
    (folder / "README.md").write_text("Our scans")
    for _ in range(2):
        make_set(folder, books())
        assert (folder / "README.md").read_text() == "Our scans" and len(load(folder)["pages"]) == 24


def test_a_set_that_lost_its_record_is_set_aside_whole(tmp_path):
    wanted = pages_of(make_set(tmp_path, books()))
    (tmp_path / ".ucr").unlink()
    make_set(tmp_path, books(30), eval_share=0)
    assert pages_of(tmp_path / "replaced-1") == wanted and len(list(tmp_path.glob("pages/*"))) == 3


def test_the_last_step_reads_no_parts_bytes_and_clears_what_dead_tasks_left(tmp_path, monkeypatch):
    written = parts.write_parts(books(), tmp_path / "pages")
    parts.write_parts(books(99, 1), tmp_path / "pages")
    read, image = [], Part.image
    monkeypatch.setattr(Part, "image", lambda *x: read.append(x) or image(*x))
    monkeypatch.setattr("ucr.store.outputs.digest_files", lambda x: read.extend(x) or "0")
    with new_set(tmp_path) as staged:
        finish(staged, PageTable.of_parts(written), Joining())
    assert set(tmp_path.glob("pages/*")) == {part.path for part in written}
    assert sum(isinstance(x, tuple) for x in read) == 8  # for the report
    assert not {part.path for part in written} & set(read)
    assert list(stream_rows(tmp_path)) == books()


def test_tokens_are_counted_once_and_a_page_that_is_too_long_is_not_stored(tmp_path, monkeypatch):
    rows = books()
    rows[9] = shaded(9, "book3", text="word " * 400)
    keys = {"max_tokens": 1000, "model": "nano", "single_share": 0}
    source = make_set(tmp_path / "a", rows, **keys)
    assert len(pages_of(source)) == 23 and rows[9]["image"]["bytes"] not in stored_bytes(source)
    monkeypatch.setattr(counting.TokenCounter, "shares", None)
    joined = join_sets(source, tmp_path / "joined", **keys | {"max_tokens": 700})
    assert open_dataset(joined).samples["train"].sizes.max() == 2


def test_a_manifest_stays_small_however_many_sets_went_into_it(tmp_path):
    manifest = read_manifest(make_set(tmp_path / "a", books()))
    for shard in range(300):
        (folder := tmp_path / f"shards/{shard}").mkdir(parents=True)
        (folder / MANIFEST).write_text(json.dumps(manifest | {"recipe": {"shard": shard}}))
    (found,) = merge.origin(merge.find_sets(tmp_path / "shards", tmp_path))["sets"]
    assert found["more_like_it"] == 299
    for _ in range(4):
        join_sets([tmp_path / "a", tmp_path / "a"], tmp_path / "a")
    assert len(read_manifest(tmp_path / "a")["origin"]["sets"]) <= 2


@pytest.mark.parametrize("name", ["index.parquet", "files.json", "samples/train.parquet", "pages/*"])
@pytest.mark.parametrize("content", [b"", b"{}", None])
def test_a_damaged_file_is_named(tmp_path, name, content):
    path = next(make_set(tmp_path, books(count=2)).glob(name))
    path.write_bytes(bytes(path.stat().st_size) if content is None else content)
    with pytest.raises(InputError, match=r"damaged data set|not valid JSON"):
        pages_of(tmp_path)
