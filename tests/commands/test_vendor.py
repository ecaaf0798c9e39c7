"""A released checkpoint is run as its vendor runs it, and a model that ucr wrote as it was trained."""

import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image
from typer.testing import CliRunner

import ucr
from data_synth.label.labellers import identify
from data_synth.label.paddle import Options
from eval.benches.folder import FolderConfig
from eval.config import EvalConfig
from eval.run import evaluate
from support import TINY
from ucr.cli import app
from ucr.engine.defaults import defaults_of, with_defaults
from ucr.engine.scheduler import Engine
from ucr.model.adapting import adapt
from ucr.model.config import ViewConfig
from ucr.model.config_files import load_processor, read_config
from ucr.model.export import export_model
from ucr.model.modes import in_mode
from ucr.model.unlimited import vendor
from ucr.model.unlimited.model import Unlimited
from ucr.model.unlimited.processor import UnlimitedProcessor
from ucr.nano.tokenizer import nano_tokenizer
from ucr.runtime.tracking import WandbConfig
from ucr.store.files import write_json, write_text


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A random model of Unlimited-OCR-2's kind, with the released sizes of views and few tokens for each."""
    config = load_processor(TINY).config
    attention = replace(config.decoder.attention, rule="srswa", positions="page2d")
    vision = config.vision | {
        "sam_config": config.vision["sam_config"] | {"patch_size": 32, "image_size": 1024}
    }
    config = replace(
        config, decoder=replace(config.decoder, attention=attention), vision=vision, views=ViewConfig()
    )
    export_model(Unlimited(config, nano_tokenizer(), None), folder := tmp_path_factory.mktemp("export"))
    return folder


@pytest.fixture
def released(exported, tmp_path):
    """The same with no trace of ucr."""
    folder = shutil.copytree(exported, tmp_path / "released")
    fields = json.loads((folder / "config.json").read_text())
    del fields["ucr"]
    write_json(folder / "config.json", fields)
    return folder


@pytest.fixture
def asked(monkeypatch):
    """The image mode, n and page widths of each request."""
    found, add = [], Engine.add

    def record(engine, request):
        widths = [render().width for render in request.images]
        found.append((engine.model.views.mode, engine.decoding.no_repeat, widths))
        return add(engine, request)

    monkeypatch.setattr(Engine, "add", record)
    return found


@pytest.fixture
def pdf(tmp_path):
    """Two pages of one inch."""
    page = Image.effect_noise((72, 72), 60).convert("RGB")
    (tmp_path / "own").mkdir()
    page.save(path := tmp_path / "own/inch.pdf", save_all=True, append_images=[page], resolution=72)
    return path


def test_the_settings_of_each_released_checkpoint(shared_data, tmp_path):
    v1, v2 = (json.loads((shared_data / f"models/{x}/config.json").read_text()) for x in ("v1", "v2"))
    windowless = {"sliding_window": None, "sliding_window_size": None, "model_type": "deepseek_vl_v2"}
    found = []
    for fields in (v1, v2, v1 | windowless):
        write_json(tmp_path / "config.json", fields)
        processor = UnlimitedProcessor(read_config(tmp_path), nano_tokenizer(), tmp_path)
        model, x = with_defaults(processor)
        tokens = [model.image_tokens((2481, 3508), pages) for pages in (1, 2)]
        found.append((tokens, defaults_of(model).dpi, x.no_repeat, x.no_repeat_window, x.no_repeat_except))
    assert found == [
        ([2733, 273], 300, 35, None, ()),
        ([903, 903], 300, 35, None, ()),
        ([903, 273], 144, 30, 90, ("<td>", "</td>")),
    ]
    sizes = [in_mode(processor, x).image_tokens((2481, 3508), 1) for x in ("tiny", "small", "base", "large")]
    assert sizes == [73, 111, 273, 421]


def test_parse_takes_the_vendors_settings_unless_the_user_chooses(released, exported, pdf, asked, tmp_path):
    def parse(model, *options):
        asked.clear()
        command("parse", pdf, "--model", model, "-o", tmp_path, "--no-check", "--max-page-tokens=3", *options)
        return asked[:1]

    assert parse(released, "--image-mode=base", "--no-repeat=0", "--dpi=144") == [("base", 0, [144, 144])]
    assert parse(released) == [("gundam", 35, [300, 300])]
    assert parse(released) == []  # only now is the stored result current
    assert parse(exported) == [("auto", 0, [144, 144])]
    assert json.loads((tmp_path / "inch.json").read_text())["stats"]["tokens"] < 20


def test_python_takes_them_until_the_model_is_adapted(released, pdf, asked):
    model, short = ucr.load_model(released), ucr.Decoding(max_page_tokens=3)
    assert model.config.views.mode == "auto"  # which training goes by
    ucr.parse(pdf.read_bytes(), model, pages=[2], decoding=short, check=False)
    adapt(model, model.config.decoder.attention)
    ucr.parse(pdf, model, pages=[2], decoding=short, check=False)
    assert asked == [("gundam", 35, [300]), ("auto", 0, [144])]


def test_eval_takes_them_and_sets_other_predictions_aside(released, pdf, asked, tmp_path):
    write_text(pdf.with_suffix(".md"), "Some text")
    bench, short = FolderConfig(ground_truth=pdf.parent), ucr.Decoding(max_page_tokens=3)
    config = EvalConfig(
        bench=bench, model=str(released), out=tmp_path, decoding=short, wandb=WandbConfig(mode="disabled")
    )
    evaluate(replace(config, decoding=replace(short, no_repeat=0)))
    evaluate(config)
    assert asked[-1] == ("gundam", 35, [300, 300]) and (tmp_path / "predictions.1/inch.json").exists()
    run = json.loads((tmp_path / "metrics.json").read_text())["run"]
    assert (run["decoding"]["views"]["mode"], run["decoding"]["no_repeat"], run["bench"]["dpi"]) == (
        "gundam",
        35,
        300,
    )


def test_labels_of_other_settings_are_not_reused(released, tmp_path, monkeypatch):
    key = identify(str(released), Options(), tmp_path)
    monkeypatch.setattr(vendor, "UNLIMITED_OCR_2", vendor.Defaults())
    assert identify(str(released), Options(), tmp_path) != key


def test_a_result_for_each_file_of_a_folder(pdf, tmp_path):
    for name in ("a.png", "a.jpg"):
        Image.new("RGB", (64, 64), "white").save(pdf.with_name(name))
    options = ("--model", TINY, "-o", tmp_path / "out", "--no-check", "--max-page-tokens=3")
    command("parse", pdf.parent, "--each", *options)
    assert sorted(path.name for path in (tmp_path / "out").glob("*.md")) == ["a-2.md", "a.md", "inch.md"]


def test_convert_gives_the_released_converters_markdown(shared_data, tmp_path):
    outputs, out = shared_data / "models/v2/outputs", tmp_path / "out"
    for raw in outputs.glob("*.raw.txt"):
        shutil.copy(raw, tmp_path / raw.name.replace(".raw", ""))
    assert command("convert", tmp_path, "-o", out, "--style=official") == 0
    found, wanted = ({x.name: x.read_bytes() for x in folder.glob("*.md")} for folder in (out, outputs))
    assert found == wanted and len(found) == 5
    assert command("convert", tmp_path, tmp_path / "gone.txt", "-o", out) == 1
    write_text(out / "three_pages.md", "corrected")
    command("convert", tmp_path, "-o", out)
    assert "corrected" in [path.read_text() for path in out.rglob("three_pages.md")]
