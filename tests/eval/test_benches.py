import json
import shutil
import zipfile
from dataclasses import replace

import huggingface_hub
import pytest
from PIL import Image

from eval.benches import BENCHES, sources
from eval.benches.folder import FolderConfig, open_folder
from eval.benches.marathon import MarathonConfig
from eval.benches.published import OmniDocBenchConfig, PublishedConfig, open_published
from eval.config import EvalConfig
from eval.record import RECORD
from eval.scoring import markdown
from ucr import InputError
from ucr.settings import build
from ucr.store.files import digest_files, write_json, write_text

TEXT = "The quick brown fox jumps over the lazy dog."


def record(name, images=None, text=TEXT, formula=None):
    blocks = [{"category_type": "text_block", "anno_id": 0, "order": 1, "page_id": 1, "text": text}]
    if formula:
        blocks.append({"category_type": "equation_isolated", "anno_id": 1, "order": 2, "latex": formula})
    return {"page_info": {"image_path": name, "images_list": images}, "layout_dets": blocks}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "profile", "predictions"),
    [
        ("omnidocbench", "v1.6", "roughened_md"),
        ("omnidocbench", "v1.5", "roughened_md"),
        ("mpdocbench", "mpdocbench", "noisy"),
        ("marathondocbench", "marathon", "noisy"),
    ],
)
def test_each_bench_gives_its_expected_summary(run, shared_data, name, profile, predictions):
    version = profile if name == "omnidocbench" else None
    folder = shared_data / ("omnidocbench" if version else "mpdocbench")
    truth = folder / ("OmniDocBench_demo.json" if version else "ground_truth.json")
    cdm = version == "v1.6" and bool(shutil.which("pdflatex"))
    bench = BENCHES[name](name=name, ground_truth=truth, cdm=cdm, **{"version": version} if version else {})
    code, metrics = run(bench, predictions=folder / "predictions" / predictions)
    wanted = json.loads((folder / "expected.json").read_text())["sets"][predictions][profile]["summary"]
    if not cdm:
        wanted |= {"overall": None, "formula_cdm": None}
    for key, value in wanted.items():
        assert metrics["summary"][key] == pytest.approx(value, abs=0.1 if key == "overall" else 0.002), key
    assert (code, metrics["scorer"], metrics["summary"]["missing_predictions"]) == (0, profile, bool(version))
    assert not metrics["bench"]["whole"]


@pytest.mark.parametrize(
    ("version", "missing", "wanted"),
    [("v1.6", "official", 0.5), ("v1.6", "skip", 0), ("v1.5", "official", 0), ("v1.5", "empty", 0.5)],
)
def test_missing_predictions_are_counted_and_printed(run, tmp_path, capsys, version, missing, wanted):
    write_json(tmp_path / "OmniDocBench.json", [record("a.jpg"), record("b.jpg")])
    write_text(tmp_path / "a.md", TEXT)
    bench = OmniDocBenchConfig(name="omnidocbench", version=version, ground_truth=tmp_path)
    _, metrics = run(bench, predictions=tmp_path, missing=missing)
    assert metrics["summary"]["text_edit"] == wanted
    assert metrics["missing"] == {"scored_as_empty": bool(wanted), "documents": ["b"]}
    assert "Missing predictions: 1" in capsys.readouterr().out


def test_no_bar_of_the_report_is_named_none(run, tmp_path):
    page = record("a.jpg")
    page["page_info"]["page_attribute"] = {"special_issue": ["None"], "layout": None}
    write_json(tmp_path / "OmniDocBench.json", [page])
    write_text(tmp_path / "a.md", TEXT)
    run(OmniDocBenchConfig(name="omnidocbench", ground_truth=tmp_path), predictions=tmp_path)
    report = (tmp_path / "out/report.html").read_text()
    assert ">no special issue<" in report and "None" not in report


def test_without_tex_cdm_and_overall_are_absent_with_the_reason(run, tmp_path, monkeypatch, capsys):
    write_json(tmp_path / "OmniDocBench.json", [record("a.jpg", formula="$$x+y$$")])
    write_text(tmp_path / "a.md", f"{TEXT}\n\n$$x+y$$")
    monkeypatch.setenv("PATH", str(tmp_path))
    _, metrics = run(OmniDocBenchConfig(name="omnidocbench", ground_truth=tmp_path), predictions=tmp_path)
    assert [metrics["summary"][key] for key in ("formula_edit", "formula_cdm", "overall")] == [0, None, None]
    assert "formula_cdm" in metrics["absent"]["overall"]
    assert "formula_cdm (pdflatex is not on the PATH" in capsys.readouterr().out


def test_a_bench_from_the_hub(tmp_path, monkeypatch):
    source = sources.SOURCES["omnidocbench v1.6"]
    snapshot = tmp_path / "datasets--opendatalab--OmniDocBench/snapshots" / source.revision
    asked = []

    def download(repo, repo_type, revision, allow_patterns):
        asked.append(allow_patterns)
        assert (repo, repo_type, revision) == (source.repo, "dataset", source.revision)
        write_json(snapshot / source.file, [record("a.jpg")])
        if "images/*" in allow_patterns:
            write_text(snapshot / "images/a.jpg", "")
        return snapshot

    def refuse(*_, **__):
        raise ConnectionError

    bench = OmniDocBenchConfig(name="omnidocbench")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(InputError, match=r"OmniDocBench cannot be downloaded.*bench\.ground_truth=FILE"):
        open_published(bench)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert open_published(bench).title.startswith("1 page of")  # the checksum is not that of the bench
    known = replace(source, sha256=digest_files([snapshot / source.file]))
    monkeypatch.setitem(sources.SOURCES, "omnidocbench v1.6", known)
    suite = open_published(bench)
    assert (suite.title, asked) == ("OmniDocBench v1.6", [[source.file]])  # from the cache, without images
    suite.fetch_images()
    suite.fetch_images()
    assert (suite.cases[0].input.absent(), len(asked)) == (None, 2)


def test_a_bench_from_the_web(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    truth, archive = tmp_path / "truth.json", tmp_path / "images.zip"
    source = replace(sources.SOURCES["mpdocbench"], url=truth.as_uri(), images_url=archive.as_uri())
    monkeypatch.setitem(sources.SOURCES, "mpdocbench", source)
    with pytest.raises(InputError, match=r"truth\.json cannot be downloaded"):
        open_published(PublishedConfig(name="mpdocbench"))
    write_json(truth, [record(f"{name}.pdf", [f"images/{name}/page_1.jpg"]) for name in "abc"])
    suite = open_published(PublishedConfig(name="mpdocbench"))
    archive.write_text("an error page")
    with pytest.raises(InputError, match="no whole zip file"):
        suite.fetch_images()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("a/page_1.jpg", "")
        files.writestr("data/images/b/page_1.jpg", "")
    suite.fetch_images()
    assert [bool(case.input.absent()) for case in suite.cases] == [False, False, True]


def test_a_folder_of_ones_own(run, tmp_path):
    own, predictions = tmp_path / "own", tmp_path / "predictions"
    table = "<table><tr><td>a</td><td>b</td></tr></table>"
    read = f"# Title\n\n{TEXT}\n\n{table}"
    whole = f"{read}\fA second page, which the model never reached."
    write_text(own / "book.md", whole)
    write_text(predictions / "book.md", read)
    write_json(predictions / "book.json", {"written by": "another parser"})
    page = Image.new("RGB", (40, 40))
    page.save(own / "book.pdf", save_all=True, append_images=[page])
    bench = FolderConfig(name="folder", ground_truth=own)
    _, metrics = run(bench, predictions=predictions)
    summary, (book,) = metrics["summary"], metrics["documents"]
    assert (summary["table_teds"], summary["heading_teds"], summary["early_stop_rate"]) == (1, 1, 1)
    assert (book["page_edits"], book["lost_pages"], summary["pages_out"]) == ([0, 1], [2], None)
    assert summary["plain_edit"] == pytest.approx(
        1 - len(" ".join(read.split())) / len(" ".join(whole.split()))
    )
    assert "data:image/png" in (tmp_path / "out/report.html").read_text()

    write_text(own / "book.md", "one\ftwo\fthree")
    with pytest.raises(InputError, match=r"make 3 pages, and book\.pdf has 2"):
        run(bench, predictions=predictions)
    page.save(own / "book.png")
    with pytest.raises(InputError, match=r"could belong to book\.pdf or to book\.png"):
        run(bench, predictions=predictions)
    with pytest.raises(InputError, match="no reference Markdown"):
        run(replace(bench, ground_truth=tmp_path), predictions=predictions)


def test_marathon_takes_auto_and_null_from_the_record(run, tmp_path):
    made = {"name": "marathon", "seed": 0, "min_pages": 1, "max_pages": 2, "style": "prose", "signs": True}
    write_text(
        tmp_path / "marathon-000.md",
        markdown(MarathonConfig(documents=1, **made).ground_truth()["marathon-000"]),
    )
    blank = {
        "format_version": 1,
        "model": "m",
        "model_sha256": "",
        "prompt": {},
        "decoding": {},
        "inputs": {},
    }
    write_json(tmp_path / RECORD, blank | {"bench": made})
    bench = MarathonConfig(name="marathon", seed=0, documents=1, style="auto")
    _, metrics = run(bench, predictions=tmp_path)
    assert (metrics["summary"]["text_edit"], metrics["model"], metrics["bench"]["generated"]) == (
        0,
        "m",
        True,
    )
    with pytest.raises(InputError, match=r"other documents; give bench\.seed=0 bench\.max_pages=2"):
        run(replace(bench, seed=1, max_pages=5), predictions=tmp_path)
    write_json(tmp_path / RECORD, blank)
    with pytest.raises(InputError, match="bench is damaged"):
        run(bench, predictions=tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bench": {"name": "omnidocbench", "version": "v2"}}, r"bench\.version='v2'"),
        ({"bench": {"name": "marathon", "seed": 0, "documents": 0}}, r"bench\.documents=0"),
        ({"bench": {"name": "mpdocbench", "seed": 0}}, r"unknown key 'bench\.seed'"),
        ({"compare": "a"}, "compare= takes two runs"),
        ({"compare": ["a", "b"], "model": "m"}, "leave model= and predictions= out"),
    ],
)
def test_bad_settings_name_their_key(change, message):
    values = dict.fromkeys(("model", "predictions", "device")) | {"out": "o", "blank_control": False}
    with pytest.raises(InputError, match=message):
        build(EvalConfig, values | {"bench": {"name": "mpdocbench"}} | change, "config")


def test_a_benchs_own_metric_reaches_the_summary(run, tmp_path, monkeypatch):
    def with_lengths(bench, _):
        suite = open_folder(bench)
        return replace(suite, cases=[replace(case, metrics={"length": len}) for case in suite.cases])

    for name in ("ab", "abcd"):
        write_text(tmp_path / f"{name}.md", name)
    monkeypatch.setattr(FolderConfig, "open", with_lengths)
    assert run(FolderConfig(ground_truth=tmp_path), predictions=tmp_path)[1]["summary"]["length"] == 3
