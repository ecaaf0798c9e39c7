import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

import ucr
import warm
from support import NANO, nano_file
from ucr.cli import app
from ucr.document.results import output_stems, write_document


def parse(*arguments):
    return CliRunner().invoke(app, ["parse", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.slow
def test_a_bad_input_does_not_stop_the_others(tmp_path):
    truth = nano_file(tmp_path / "book.tiff", 3)
    result = parse(
        tmp_path / "gone.pdf", tmp_path / "book.tiff", "--pages=2", "--model", NANO, "-o", tmp_path
    )
    assert result.exit_code == 1
    assert "gone.pdf" in result.stderr
    (page,) = json.loads((tmp_path / "book.json").read_text())["pages"]
    assert (page["number"], page["status"]) == (2, "ok")
    assert truth[1].blocks[0].text.split()[0] in (tmp_path / "book.md").read_text()


def test_only_an_earlier_result_is_written_over(tmp_path):
    Image.new("RGB", (256, 256), "white").save(tmp_path / "page.png")
    arguments = (tmp_path / "page.png", "--model", NANO, "-o", tmp_path)
    (tmp_path / "page.md").write_text("mine")
    assert parse(*arguments).exit_code == 2
    assert (tmp_path / "page.md").read_text() == "mine"
    (tmp_path / "page.md").unlink()
    assert [parse(*arguments).exit_code for _ in range(2)] == [0, 0]


def test_inputs_of_one_stem_get_files_of_their_own():
    inputs = map(Path, ["a/x.pdf", "b/X.png", "x-2.pdf", "x.tiff"])
    assert output_stems(list(inputs)) == ["x", "X-3", "x-2", "x-4"]


def test_linked_figures_are_saved(tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "page.png")
    document = ucr.Document.from_raw("<PAGE><BLOCK>image[0, 0, 500, 500]<FORK>")
    path = write_document(document, ucr.read_pages(tmp_path / "page.png"), tmp_path, "page", "clean")
    link = path.read_text().strip().removeprefix("![](").removesuffix(")")
    with Image.open(tmp_path / link) as crop:
        assert crop.size == (100, 50)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("data_synth pagse=3", "unknown config key 'pagse'"),
        ("data_synth +pagse=3", "unknown key 'pagse'"),
        ("data_synth pages=many", "pages='many'"),
        ("data_synth +recipe=nope", "choose one of a4, curate"),
        ("data_synth recipe=nano", "+recipe=NAME"),
        ("data_synth pages", "pages"),
        ("data_synth pages=1 out=broken/..", "not a data set"),
        ("eval predictions=2024", "2024: no such folder"),
        ("eval predictions=données", "données: no such folder"),
        ("train", "data is not set"),
        ("train +exp=nano_srswa", "outputs/quickstart/base/model: no such folder"),
        ("train +exp=smoke trainer.max_step=1", "unknown config key 'trainer.max_step'"),
        ("train +exp=smoke +attention.windw=1", "unknown config key 'attention.windw'"),
        ("train +exp=smoke attention=flash", "rswa"),
        ("train data=gone", "gone: no data set"),
        ("eval bench=marathon", "make quickstart"),
        ("eval bench=marathon model=broken", "missing tensor lm_head.weight"),
        ("ucr parse gone.pdf", "gone.pdf"),
        ("ucr parse book.tiff --model broken", "missing tensor lm_head.weight"),
    ],
)
def test_bad_usage_gets_one_line_and_code_2(tmp_path, command, message):
    nano_file(tmp_path / "book.tiff", 1)
    weights = load_file(NANO / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, shutil.copytree(NANO, tmp_path / "broken") / "model.safetensors")
    (line,) = warm.command(*command.split(), cwd=tmp_path, code=2).stderr.splitlines()
    assert message in line
