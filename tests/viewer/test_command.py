import json
import re
import shutil

import pytest
from typer.testing import CliRunner

import ucr
import warm
from model.small_models import small_granite
from support import NANO, ROOT, TINY, nano_file
from ucr.cli import app
from ucr.errors import InputError
from ucr.viewer import page, transcript
from ucr.viewer.data import bytes_per_step


def inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False)


def data_in(file):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', file.read_text())[1])


def output_of(sequence):
    return "".join(sequence["texts"][step["token"]] for step in sequence["steps"])


@pytest.mark.slow
def test_it_shows_the_output_of_parse_and_replaces_only_its_own_file(tmp_path):
    nano_file(book := tmp_path / "book.tiff", 3)
    arguments = book, "--model", NANO, "-o", (out := tmp_path / "new/view.html")
    assert inspect(*arguments, "--max-page-tokens=5").exit_code == 1
    assert data_in(out)["incomplete"] == [1, 2, 3]
    assert inspect(*arguments, "--pages=2-3").exit_code == 0
    (sequence,) = data_in(out)["sequences"]
    assert [x["number"] for x in sequence["pages"]] == [2, 3] and str(tmp_path) not in out.read_text()
    raws = [x.strip() for x in output_of(sequence).removesuffix("<eos>").split("<PAGE>")[1:]]
    assert raws == [x.raw for x in ucr.parse(book, NANO, pages=[2, 3], check=False).pages]
    size = len(json.dumps(sequence["steps"])) / len(sequence["steps"])
    assert 0.9 < size / bytes_per_step(ucr.load_model(NANO), 2) <= 1
    out.write_text("mine")
    with pytest.raises(InputError, match="was changed after ucr wrote it"):
        inspect(*arguments)
    assert out.read_text() == "mine"


@pytest.mark.parametrize(
    ("pages", "out", "message"),
    [
        (11, "x.html", "choose up to 10"),
        (1, "mine.html", "not from ucr inspect"),
        (1, "folder", r"ends in \.html"),
    ],
)
def test_bad_usage_is_refused_before_the_model_is_loaded(tmp_path, pages, out, message):
    nano_file(tmp_path / "book.tiff", pages)
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(InputError, match=message):
        inspect(tmp_path / "book.tiff", "--model", tmp_path / "none", "-o", tmp_path / out)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["book.tiff", "mine.html"]
    assert (tmp_path / "mine.html").read_text() == "mine"


@pytest.mark.slow
def test_past_its_limits_it_refuses_a_prompt_and_stops_an_output(tmp_path, monkeypatch):
    nano_file(tmp_path / "book.tiff", 2)
    model, pages = ucr.load_model(NANO), ucr.read_pages(tmp_path / "book.tiff")
    monkeypatch.setattr(page, "MOST_BYTES", 30 * bytes_per_step(model, 2))
    data, incomplete = page.inspect_pages(model, pages)
    assert incomplete == [1, 2] and 30 <= len(data["sequences"][0]["steps"]) < 60
    monkeypatch.setattr(transcript, "MOST_PROMPT_TOKENS", 500)
    with pytest.raises(InputError, match="choose fewer --pages"):
        page.inspect_pages(model, pages)


@pytest.mark.slow
def test_a_single_page_model_reads_each_page_alone(tmp_path):
    nano_file(tmp_path / "book.tiff", 3)
    model = small_granite(tmp_path / "model")
    data, _ = page.inspect_pages(model, ucr.read_pages(tmp_path / "book.tiff", pages=[1, 3]))
    assert [[x["number"] for x in sequence["pages"]] for sequence in data["sequences"]] == [[1], [3]]


@pytest.mark.slow
def test_a_plugins_rule_is_shown(tmp_path):
    nano_file(tmp_path / "book.tiff", 1)
    config = shutil.copytree(TINY, tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace('"rule": "full"', '"rule": "sink"'))
    arguments = "inspect", "book.tiff", "--model=model", "--max-page-tokens=50"
    warm.command("ucr", *arguments, "--plugin", ROOT / "examples/sink_rule.py", cwd=tmp_path, code=1)
    (sequence,) = data_in(tmp_path / "outputs/inspect/book.html")["sequences"]
    last = sequence["steps"][-1]
    assert last["ranges"] == [[0, sequence["promptLength"] + 4], [last["token"] - 32, last["token"]]]
