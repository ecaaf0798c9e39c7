"""The suite of real works, on a small manual that is packed as Debian would."""

import io
import json
import re
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from benchmarks import works as retrofit
from data_synth.marathon import works
from data_synth.marathon.suite import MANIFEST
from debs import write_package
from eval.benches import Occasion
from eval.benches.marathon import MarathonConfig
from eval.benches.published import PublishedConfig
from eval.compare import compare
from eval.record import resume
from eval.scoring import markdown
from ucr import InputError
from ucr.store.files import read_json, write_json, write_text

RUN = {"model": "m", "model_sha256": "", "prompt": {}, "decoding": {}}


def chapter():
    sentences = " ".join(
        f"Step {n} of the method takes {n * n} trials, and then it stops." for n in range(90)
    )
    rows = "".join(f"<tr><td>option {n}</td><td>costs ${n} a page</td></tr>" for n in range(70))
    return f"""<nav>Previous and next</nav><h1>Methods</h1><p>{sentences}</p>
        <h2>The integral</h2><p>With <span class="math">\\(x^2\\)</span>, the area is as follows.</p>
        <div class="math">\\[\\int_0^1 x^2 \\, dx = \\frac{{1}}{{3}}.\\]</div>
        <pre># mount $DISK\n\n# cd $HOME</pre><img src="plot.png">
        <h1>选项</h1><p>下表列出了全部选项。</p><table><tr><th>Name</th><th>Price</th></tr>{rows}</table>"""


@pytest.fixture
def bench(tmp_path, monkeypatch):
    Image.linear_gradient("L").save(picture := io.BytesIO(), "png")
    files = {"doc/ch1.html": chapter().encode(), "doc/plot.png": picture.getvalue()}
    work = works.Work(
        title="A Manual",
        language="english",
        credit="Its authors",
        licence="MIT",
        package=write_package(tmp_path, "manual", files),
        folder="doc",
        files=("ch*.html",),
    )
    listed = {"manual": work}
    for module in ("data_synth.marathon.works", "eval.benches.marathon"):
        monkeypatch.setattr(f"{module}.read_works", lambda: listed)
    return MarathonConfig(style="works", signs=False, packages=tmp_path, cdm=False)


def predict(bench, out):
    """Leave in `out` what a run with a perfect model would."""
    suite = bench.open(Occasion("a/model", None, out, 1))
    resume(out / "predictions", RUN | {"bench": suite.settings}, [case.input for case in suite.cases])
    for name, document in bench.ground_truth().items():
        write_text(out / "predictions" / f"{name}.md", markdown(document))
    return out / "predictions"


def test_no_work_is_one_that_we_train_or_develop_on():
    def work_of(package):
        """Translations and formats of a work are packaged under its name, with a suffix."""
        return re.sub(r"(-(doc|pdf|html|amd64|[a-z]{2}))+$", "", package)

    used = {work.package.name for split in retrofit.read_works().values() for work in split.values()}
    used |= {"debian-handbook", "debmake-doc"}  # the latter is a new edition of maint-guide
    suite = works.read_works().values()
    assert work_of("debian-reference-zh-cn") in map(work_of, used)
    assert not {*map(work_of, used)} & {work_of(work.package.name) for work in suite}
    assert len(suite) >= 6 and {work.language for work in suite} == {"english", "chinese"}


@pytest.mark.slow
def test_a_perfect_prediction_is_perfect_on_all_eight_measures(bench, run, tmp_path, capsys):
    predictions = predict(bench, tmp_path / "run")
    has_tex = bool(shutil.which("pdflatex"))
    _, metrics = run(MarathonConfig(cdm=has_tex), predictions=predictions)
    summary = metrics["summary"]
    distances = ["text_edit", "truncated_text_edit", "reading_order_edit", "formula_edit"]
    likenesses = ["table_teds", "truncated_table_teds", "heading_teds", "figure_f1"]
    assert [summary[key] for key in distances + likenesses] == [0] * 4 + [1] * 4
    assert (summary["formula_cdm"], summary["overall"]) == ((1, 100) if has_tex else (None, None))
    text = (predictions / "manual.md").read_text(encoding="utf-8")
    assert "Licence: MIT" in text and "% mount %DISK\n# cd %HOME" in text and "Previous" not in text

    title = f"marathon (real works, suite {metrics['bench']['sha256'][:8]})"
    assert metrics["bench"]["title"] == title
    assert title in capsys.readouterr().out and title in (tmp_path / "out/report.html").read_text()
    as_published = PublishedConfig(
        name="marathondocbench", ground_truth=tmp_path / "run/suite/marathon.json", cdm=False
    )
    _, metrics = run(as_published, predictions=predictions)
    assert "real works" in metrics["bench"]["title"] and not metrics["published"]


@pytest.mark.slow
def test_first_pages_and_reprints(bench):
    whole = bench.ground_truth()["manual"].pages
    short = replace(bench, max_pages=1, documents=2).ground_truth()
    assert list(short) == ["manual", "manual-2"] and short["manual"].pages == whole[:1]
    assert "Its authors" not in markdown(short["manual-2"]) and len(short["manual-2"].pages) == 1
    with pytest.raises(InputError, match=f"manual has {len(whole)} pages, fewer than min_pages=50"):
        replace(bench, min_pages=50).ground_truth()
    with pytest.raises(InputError, match="there is no scipi; choose from manual"):
        replace(bench, works=("scipi",)).ground_truth()


@pytest.mark.slow
def test_other_pages_are_never_scored_or_compared(bench, run, tmp_path):
    bench = replace(bench, max_pages=1)
    predictions = predict(bench, tmp_path / "run")
    run(bench, predictions=predictions, out=tmp_path / "before")
    moved = shutil.copytree(predictions, tmp_path / "elsewhere/predictions")
    run(replace(bench, style="auto", max_pages=None), predictions=moved, out=tmp_path / "again")
    assert (
        compare(tmp_path / "before", tmp_path / "again", tmp_path)["bench"]["title"]
        == "marathon (real works)"
    )

    listed = works.read_works()
    listed["manual"] = replace(listed["manual"], design=1)  # as a later typesetter would move every line
    with pytest.raises(InputError, match=r"made from other pages .* give bench\.suite"):
        run(bench, predictions=moved)
    _, metrics = run(replace(bench, suite=tmp_path / "run/suite"), predictions=moved)
    assert metrics["summary"]["text_edit"] == 0
    run(bench, predictions=predict(bench, tmp_path / "later"), out=tmp_path / "after")
    with pytest.raises(InputError, match="manual has other pages or labels"):
        compare(tmp_path / "before", tmp_path / "after", tmp_path)

    prose = MarathonConfig(style="prose", signs=False, documents=1, max_pages=1)
    run(prose, predictions=predict(prose, tmp_path / "nano"), out=tmp_path / "nano")
    with pytest.raises(InputError, match=r"bench\.style: works and prose"):
        compare(tmp_path / "before", tmp_path / "nano", tmp_path)


@pytest.mark.slow
def test_the_released_a4_pages_are_kept_and_scored_as_they_were_stored(run, tmp_path):
    # That release stored A4 pages as it did nano's, under the same names and with no word of the typesetter.
    old = MarathonConfig(style="nano", signs=False, documents=1, max_pages=1)
    predictions = predict(old, out := tmp_path / "run")
    for path, key in ((out / "suite" / MANIFEST, "recipe"), (predictions / "ucr-run.json", "bench")):
        stored = read_json(path)
        write_json(path, stored | {key: stored[key] | {"style": "a4"}})
    truth = json.loads((out / "suite/marathon.json").read_bytes())

    new = replace(old, style="a4")
    with pytest.raises(InputError, match="pages of another typesetter"):
        new.write(out / "suite")
    assert [case.input.name for case in new.open(Occasion("a/model", None, out, 1)).cases] == ["a4-000"]
    assert json.loads((out / "suite.1/marathon.json").read_bytes()) == truth
    assert run(MarathonConfig(), predictions=predictions)[1]["summary"]["text_edit"] == 0

    shutil.rmtree(out / "suite.1")
    with pytest.raises(InputError, match="an earlier typesetter's pages"):
        run(MarathonConfig(), predictions=predictions)
    (predictions / "ucr-run.json").unlink()
    with pytest.raises(InputError, match="an earlier typesetter's pages"):
        run(new, predictions=predictions)
