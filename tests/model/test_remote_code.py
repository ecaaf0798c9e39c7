"""A vendor's code travels from a base to its exports, and is never run. A hub id may name a revision."""

import json
import shutil
from dataclasses import asdict, replace

import huggingface_hub
import pytest

import ucr
from model.small_models import RSWA, SRSWA, read_config_json, small_v1
from runs import train
from ucr.model.adapter_files import Base, Manifest, read_manifest
from ucr.model.adapting import adapt
from ucr.model.config_files import load_processor
from ucr.model.export import export_checkpoint, export_model
from ucr.model.sources import is_at_hand, locate

AUTO_MAP = {"AutoConfig": "modeling.Config", "AutoModel": "modeling.Model"}
CODE = {
    "modeling.py": "from .encoder import Tower\nraise SystemExit('it ran')\n",
    "encoder.py": "def tower():\n    from . import layers\n",
    "layers.py": "from .modeling import Config\n",
    "LICENSE": "MIT",
}
OLD, NEW = "a" * 40, "b" * 40


def adapted(attention):
    adapt(model := small_v1(), attention)
    return model


def released(folder, attention=RSWA):
    export_model(adapted(attention), folder)
    for name, text in (CODE | {"my_script.py": "KEY = 'private'"}).items():
        (folder / name).write_text(text)
    (folder / "config.json").write_text(json.dumps(read_config_json(folder) | {"auto_map": AUTO_MAP}))
    return folder


def has_code(folder):
    found = {
        path.name: path.read_text() for path in folder.iterdir() if path.suffix == ".py" or path.name in CODE
    }
    assert (found, read_config_json(folder).get("auto_map")) in [(CODE, AUTO_MAP), ({}, None)]
    return bool(found)


@pytest.mark.slow
def test_the_code_survives_training_and_the_loss_of_the_base(tmp_path):
    base, run = released(tmp_path / "base"), tmp_path / "run"
    train(
        run,
        f"model={base}",
        "trainer.engine=torch",
        "attention=keep",
        "lora.rank=2",
        "trainer.max_steps=1",
        "export=true",
    )
    assert has_code(run / "export")
    export_checkpoint(run / "adapter", tmp_path / "of_adapter")
    assert has_code(tmp_path / "of_adapter")
    shutil.rmtree(base)
    export_checkpoint(run, tmp_path / "of_run")
    assert has_code(tmp_path / "of_run")


@pytest.mark.parametrize(
    ("written_for", "attention", "fits"),
    [
        (RSWA, replace(RSWA, window=64), True),
        (RSWA, SRSWA, False),
        (RSWA, replace(RSWA, rule="swa"), False),
        (SRSWA, SRSWA, True),
        (SRSWA, RSWA, False),
        (SRSWA, replace(SRSWA, top_k=32), False),
    ],
)
def test_code_that_would_compute_another_rule_is_not_carried(written_for, attention, fits, tmp_path):
    base, model, out = released(tmp_path / "base", written_for), adapted(attention), tmp_path / "out"
    export_model(model, out, base=base)
    assert has_code(out) == fits
    if not fits:
        with pytest.raises(ucr.InputError, match="cannot run a model with attention"):
            export_model(model, out, code=base)


@pytest.mark.parametrize("fault", ["missing", "link", "outside"])
def test_code_that_is_not_whole_or_leads_outside_is_not_carried(fault, tmp_path):
    base, out = released(tmp_path / "base"), tmp_path / "out"
    (tmp_path / "private.py").write_text("KEY = 'private'")
    if fault == "outside":
        fields = read_config_json(base) | {"auto_map": {"AutoModel": "../private.Model"}}
        (base / "config.json").write_text(json.dumps(fields))
    else:
        (base / "layers.py").unlink()
    if fault == "link":
        (base / "layers.py").symlink_to(tmp_path / "private.py")
    export_checkpoint(base, out)
    assert not has_code(out)
    with pytest.raises(ucr.InputError, match=r"layers\.py|auto_map"):
        export_checkpoint(base, out, code=base)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Two revisions of acme/ocr with other weights. Returns the list of downloads."""
    for commit in (OLD, NEW):
        released(tmp_path / "hub" / commit)
    downloads = []

    def snapshot_download(repo, *, revision, allow_patterns, ignore_patterns, local_files_only=False):
        commit = {None: NEW, "v1.0": OLD, "refs/pr/3": OLD}.get(revision, revision)
        source, folder = tmp_path / "hub" / commit, tmp_path / "cache" / commit
        if repo != "acme/ocr" or not source.is_dir() or (local_files_only and not folder.is_dir()):
            raise OSError
        if not local_files_only:
            downloads.append(commit)
            folder.mkdir(parents=True, exist_ok=True)
            for path in (path for pattern in allow_patterns for path in source.glob(pattern)):
                shutil.copy(path, folder)
        return folder

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    return downloads


def test_a_revision_is_pinned(hub, tmp_path):
    assert not is_at_hand("acme/ocr@v1.0")
    assert [locate(f"acme/ocr@{x}").name for x in ("v1.0", "refs/pr/3", OLD)] == [OLD] * 3
    base = Base.of("acme/ocr@v1.0")
    assert (base.model, base.revision) == ("acme/ocr", OLD)
    assert base.locate(tmp_path).name == OLD
    assert hub == [OLD]
    assert locate("acme/ocr").name == NEW
    assert base.locate(tmp_path).name == OLD
    with pytest.raises(ucr.InputError, match="check the name, the revision"):
        locate("acme/ocr@v9")
    for source in ("acme/ocr@", "acme/ocr@../x"):
        with pytest.raises(ucr.InputError, match="no such folder"):
            locate(source)


@pytest.mark.slow
def test_a_run_takes_a_pinned_revision(hub, tmp_path):
    train(
        tmp_path / "run",
        "model=acme/ocr@v1.0",
        "trainer.engine=torch",
        "attention=keep",
        "lora.rank=2",
        "trainer.max_steps=0",
    )
    assert read_manifest(tmp_path / "run/adapter").base.revision == OLD
    export_checkpoint(tmp_path / "run", tmp_path / "out")
    assert has_code(tmp_path / "out")


@pytest.mark.parametrize("source", ["acme/ocr", "acme/ocr@v1.0", "folder", "adapter"])
def test_a_processor_needs_no_weights(hub, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = small_v1()
    shutil.copytree(tmp_path / "hub" / OLD, "folder", ignore=shutil.ignore_patterns("*.safetensors"))
    manifest = Manifest(base=Base("acme/ocr", OLD, "0" * 64), tokens=(), config=model.config)
    (tmp_path / "adapter").mkdir()
    (tmp_path / "adapter/ucr_adapter.json").write_text(json.dumps(asdict(manifest)))
    for _ in range(2):
        assert load_processor(source).prompt([(300, 200)]) == model.prompt([(300, 200)])
    assert hub == {"acme/ocr": [NEW], "folder": []}.get(source, [OLD])
    assert not list(tmp_path.glob("cache/*/*.safetensors"))
    assert (locate("acme/ocr") / "model.safetensors").exists()


def test_named_code_is_fetched_without_its_weights(hub, tmp_path):
    export_model(small_v1(), tmp_path / "out", code="acme/ocr")
    assert has_code(tmp_path / "out")
    assert not list((tmp_path / "cache").rglob("*.safetensors"))
