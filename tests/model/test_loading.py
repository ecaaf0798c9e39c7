import json
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import ucr
from support import GOLDENS, NANO, nano_pages, python, random_nano
from ucr.model.loading import new_model, save_model
from ucr.nano.tokenizer import nano_tokenizer

NORM = "model.norm.weight"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(NANO, tmp_path / "model")


def assert_same_weights(a, b):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), atol=0, rtol=0)


def test_a_saved_model_loads_unchanged(tmp_path):
    model = random_nano("srswa", scale=(1.0, 2.0, 3.0))
    save_model(model, tmp_path / "model")
    loaded = ucr.load_model(tmp_path, device="cpu")  # a run's folder stands for its model
    assert loaded.config == model.config
    assert_same_weights(loaded, model)
    assert_same_weights(ucr.Decoder.from_pretrained(tmp_path / "model"), model.decoder)


def test_a_model_without_forks_cannot_fork(folder):
    save_model(random_nano("rswa"), folder)
    with pytest.raises(ucr.InputError, match="not trained with forks"):
        ucr.load_model(folder, forks=True)


def test_shards(folder):
    weights = load_file(NANO / "model.safetensors")
    (folder / "model.safetensors").unlink()
    where = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(weights)}
    for shard in set(where.values()):
        save_file({name: x for name, x in weights.items() if where[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))
    assert_same_weights(ucr.load_model(folder), ucr.load_model(NANO))
    (folder / "part-1.safetensors").unlink()
    with pytest.raises(ucr.InputError, match=r"part-1\.safetensors: no such file"):
        ucr.load_model(folder)


@pytest.mark.slow
def test_a_hub_id(tmp_path):
    repo, commit = tmp_path / "models--baidu--Unlimited-OCR-2", "0" * 40
    shutil.copytree(GOLDENS / "v2", repo / "snapshots" / commit)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(commit)
    program = "import ucr; print(ucr.Decoder.from_pretrained('baidu/Unlimited-OCR-2').config.attention.rule)"
    assert (
        python("-c", program, cwd=tmp_path, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1").stdout
        == "srswa\n"
    )


@pytest.mark.parametrize("load", [ucr.load_model, ucr.Decoder.from_pretrained])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({NORM: None}, f"missing tensor {NORM}"),
        ({NORM: torch.ones(3)}, rf"misshapen tensor {NORM} is \[3\] and should be \[96\]"),
        ({"model.layers.7.input_layernorm.weight": torch.ones(96)}, "unexpected tensor model.layers.7"),
    ],
)
def test_wrong_tensors_are_named(folder, load, change, message):
    weights = load_file(NANO / "model.safetensors") | change
    save_file({name: x for name, x in weights.items() if x is not None}, folder / "model.safetensors")
    with pytest.raises(ucr.InputError, match=message):
        load(folder)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_cut_and_missing_files_are_named(folder, name):
    (folder / name).write_bytes((NANO / name).read_bytes()[:-20])
    with pytest.raises(ucr.InputError, match=name):
        ucr.load_model(folder)
    (folder / name).unlink()
    with pytest.raises(ucr.InputError, match=name):
        ucr.load_model(folder)


@pytest.mark.parametrize(
    ("source", "change", "message"),
    [
        (NANO, {"format_version": 2}, "upgrade ucr"),
        (NANO, {"colour": 1}, "unknown key 'colour'"),
        (GOLDENS / "v1", {"model_type": "gpt2"}, "'gpt2' is not supported"),
        (GOLDENS / "v1", {"norm_topk_prob": True}, "norm_topk_prob=True is not supported"),
        (GOLDENS / "v1", {"rope_scaling": {"type": "yarn", "factor": 4}}, "scaled rotary"),
        (GOLDENS / "v1", {"language_config": None}, "wrong type"),
        (GOLDENS / "v2", {"sparse_attention_config": {"use_sparse_attention": False}}, "not supported"),
        (GOLDENS / "v2", {"sparse_attention_config": {"sparse_attention_freq": [1, 0, 1]}}, "one rule"),
    ],
)
def test_configs_that_we_cannot_follow_are_refused(tmp_path, source, change, message):
    (tmp_path / "config.json").write_text(
        json.dumps(json.loads((source / "config.json").read_text()) | change)
    )
    with pytest.raises(ucr.InputError, match=message):
        ucr.load_model(tmp_path)


@pytest.mark.parametrize(
    ("source", "message"), [("nano", "preset"), ("outputs/x", "no such"), ("./a/b", "no such")]
)
def test_names_that_are_no_model(source, message):
    with pytest.raises(ucr.InputError, match=message):
        ucr.load_model(source)


@pytest.mark.slow
@given(st.text() | st.text("text[]0125, <>"))
def test_the_nano_tokenizer_loses_nothing(text):
    tokenizer = nano_tokenizer()
    assert tokenizer.decode(tokenizer.encode(text).ids, skip_special_tokens=False) == text


def test_the_nano_preset_agrees_with_its_tokenizer():
    model, (page,) = new_model("nano"), nano_pages(1)
    config, decoder = model.config, model.config.decoder
    special = [config.bos_token, config.eos_token, decoder.image_token, decoder.page_token]
    assert model.detokenize(special) == "<bos><eos><image><PAGE>"
    assert model.tokenizer.get_vocab_size() <= decoder.vocab_size
    # Seven tokens open a block, and one closes it.
    assert len(model.target([page.blocks])) == 1 + sum(8 + len(block.text) for block in page.blocks)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("tokenizer.json", "<PAGE>", "<page>", "ids are not those"),
        ("config.json", '"image_token": 2', '"image_token": 5', "ids are not those"),
        ("config.json", '"mlp_dim": 64', '"mlp_dim": "wide"', "mlp_dim"),
    ],
)
def test_files_that_do_not_fit_are_named(folder, name, old, new, message):
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    with pytest.raises(ucr.InputError, match=message):
        ucr.load_model(folder)


def test_saving_again_keeps_the_users_files(folder):
    (folder / "NOTES.txt").write_text("mine")
    model = random_nano("rswa")
    save_model(model, folder)
    assert (folder / "NOTES.txt").read_text() == "mine"
    assert (folder / "model.safetensors").stat().st_mode == (folder / "config.json").stat().st_mode
    assert list(folder.parent.iterdir()) == [folder]
    assert_same_weights(ucr.load_model(folder, device="cpu"), model)
