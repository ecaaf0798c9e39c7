import csv
import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from accelerate import init_empty_weights
from PIL import Image
from safetensors.torch import load_file, save_file

import ucr
from model.small_models import SRSWA, byte_tokenizer, logits, read_config_json, write_small_hpd
from runs import train
from support import RULES
from ucr.model.adapting import adapt, switch_mtp
from ucr.model.config import ForkConfig
from ucr.model.config_files import config_of, read_config
from ucr.model.export import export_model
from ucr.model.internvl.model import InternVL
from ucr.model.internvl.tiling import Tiling
from ucr.model.loading import save_model
from ucr.model.weights import stored_shape

PAGE = Image.merge("RGB", [Image.effect_noise((70, 100), 64) for _ in "rgb"])
BLOCKS = (ucr.Block("title", "A title", (0, 0, 500, 100)), ucr.Block("text", "Words", (0, 200, 500, 500)))
ANSWER = [6, *range(100, 130)]
SYSTEM = (
    "你是书生·万象，英文名是InternVL，"
    "是由上海人工智能实验室、清华大学及多家合作单位联合开发的多模态大语言模型。"
)


def pixel_values(tiling, page):
    return InternVL.normalisation(torch.from_numpy(np.stack(tiling.tiles(page))))


@pytest.fixture
def folder(tmp_path):
    write_small_hpd(tmp_path / "hpd")
    return tmp_path / "hpd"


def change_config(folder, **changes):
    fields = read_config_json(folder)
    for key, value in changes.items():
        fields[key] = fields[key] | value if isinstance(value, dict) else value
    (folder / "config.json").write_text(json.dumps({k: v for k, v in fields.items() if v is not None}))


@pytest.mark.parametrize(
    ("size", "grid", "tiles"),
    [
        ((514, 64), (8, 1), 9),
        ((760, 865), (2, 2), 5),
        ((248, 193), (5, 4), 21),
        ((720, 1150), (2, 3), 7),
        ((448, 448), (1, 1), 1),
        ((1240, 1754), (2, 3), 7),
        ((1654, 2339), (4, 6), 25),
        ((1275, 1650), (3, 4), 13),
        ((1700, 2200), (4, 5), 21),
        ((2240, 2240), (5, 5), 26),
    ],
)
def test_the_grids_of_the_released_tiling(size, grid, tiles):
    assert (Tiling().grid(size), Tiling().count(size)) == (grid, tiles)


def test_tiles_run_row_by_row_before_the_thumbnail():
    tiling, page = Tiling(side=32), PAGE.resize((64, 96))
    views = [page.crop((x, y, x + 32, y + 32)) for y in (0, 32, 64) for x in (0, 32)]
    views.append(page.resize((32, 32), Image.Resampling.BICUBIC))
    theirs = transformers.GotOcr2ImageProcessorPil(
        do_resize=False, image_mean=[0.485, 0.456, 0.406], image_std=[0.229, 0.224, 0.225]
    )
    torch.testing.assert_close(pixel_values(tiling, page), theirs(views, return_tensors="pt")["pixel_values"])
    for size in [(1, 1), (32, 32), (5000, 1), (1, 5000)]:
        assert len(tiling.tiles(page.resize(size))) == tiling.count(size)
    assert len(replace(tiling, thumbnail=False).tiles(page)) == 6


@pytest.mark.slow
def test_the_full_size_model_has_the_released_tensors_fields_and_prompts(shared_data):
    path = shared_data / "hpd/config.partial.json"
    fields, tokenizer = json.loads(path.read_text()), byte_tokenizer([], size=151643)
    named = {151643: "<|endoftext|>", 151644: "<|im_start|>", 151645: "<|im_end|>", 151669: "<img>"}
    named |= {151670: "</img>", 151671: "<IMG_CONTEXT>", 151679: "<FORK>", 151680: "<CHILD>"}
    tokenizer.add_special_tokens([named.get(token, f"<{token}>") for token in range(151643, 151681)])
    with init_empty_weights():
        model = InternVL(config_of(fields, path), tokenizer, None)
    release = model.released_form()

    with (shared_data / "hpd/tensor_manifest.derived.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    shapes = {name: stored_shape(parts) for name, parts in release.tensors.items()}
    assert shapes == {row["name"]: tuple(map(int, row["shape"].split("x"))) for row in rows}
    assert sum(weight.numel() for weight in model.parameters()) == 1_071_912_960
    assert config_of(release.fields, path) == model.config
    for key, value in fields.items():
        assert (
            value.items() <= release.fields[key].items()
            if isinstance(value, dict)
            else value == release.fields[key]
        )

    assert (model.config.decoder.forks, model.config.eos_token) == (
        ForkConfig(fork_token=151679, child_token=151680),
        151645,
    )
    for instruction in ("document parsing with fork.", "document parsing."):
        image = "<img>" + "<IMG_CONTEXT>" * 1792 + "</img>"
        text = f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\n{image}\n{instruction}<|im_end|>\n"
        assert model.prompt([(1240, 1754)]) == model.tokenize(text + "<|im_start|>assistant\n")
        model.switch_forks(False)
    with pytest.raises(ucr.InputError, match="one page at a time"):
        model.prompt([PAGE.size] * 2)


@torch.no_grad()
def test_transformers_internvl_and_qwen3_give_the_same_logits(tmp_path):
    theirs, model = write_small_hpd(tmp_path), ucr.load_model(tmp_path, device="cpu")
    prompt, pixels = model.prompt([PAGE.size]), pixel_values(model.tiling, PAGE)
    assert len(pixels) == 7
    wanted = theirs(input_ids=torch.tensor([prompt + ANSWER]), pixel_values=pixels).logits[0]
    torch.testing.assert_close(logits(model, [PAGE], ANSWER), wanted, atol=1e-4, rtol=0)
    stepwise = ucr.Decoder.from_pretrained(tmp_path).score(
        prompt + ANSWER, prompt_length=len(prompt), image_features=model.encode([PAGE], 1), cached=True
    )
    torch.testing.assert_close(stepwise, wanted, atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_draft_block_is_the_published_formula(folder):
    stored, decoder = load_file(folder / "model.safetensors"), ucr.Decoder.from_pretrained(folder)
    w = {name.removeprefix("language_model.").removesuffix(".weight"): x for name, x in stored.items()}
    gate, up, down = (w[f"mtp.layers.0.mlp.{x}_proj"] for x in ("gate", "up", "down"))

    def norm(x, name):
        return w[f"mtp.{name}"] * x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()

    ours = h = torch.randn(5, 24)
    for tokens in torch.randint(265, (3, 5)):
        e = w["model.embed_tokens"][tokens]
        u = torch.cat([norm(h, "pre_fc_norm_hidden"), norm(e, "pre_fc_norm_embedding")], -1) @ w["mtp.fc"].T
        h = norm(u + (F.silu(u @ gate.T) * (u @ up.T)) @ down.T, "norm")
        ours = decoder.mtp(ours, decoder.embed_tokens(tokens))
        torch.testing.assert_close(decoder.logits(ours), h @ w["lm_head"].T, atol=1e-4, rtol=0)


def test_the_mode_is_the_checkpoints_unless_it_is_chosen(folder, tmp_path):
    forked, serial = ucr.load_model(folder), ucr.load_model(folder, forks=False)
    assert forked.decoder.config.forks == ForkConfig(fork_token=7, child_token=8)
    assert (serial.decoder.config.forks, serial.config.instruction) == (None, "document parsing.")
    save_model(serial, tmp_path / "serial")
    assert ucr.load_model(tmp_path / "serial").config == serial.config
    assert ucr.load_model(tmp_path / "serial", forks=True).config == forked.config


def test_an_export_has_the_released_tensors(folder, tmp_path):
    model, out = ucr.load_model(folder, device="cpu"), tmp_path / "out"
    assert export_model(model, out) == []
    assert read_config_json(out)["ucr"]["config"] == {}
    torch.testing.assert_close(*(load_file(x / "model.safetensors") for x in (out, folder)), atol=0, rtol=0)

    model.switch_forks(False)
    switch_mtp(model, None)
    draft, prompting = export_model(model, out)
    assert "draft block" in draft and "'document parsing.'" in prompting
    assert ucr.load_model(out).config == model.config


@pytest.mark.parametrize("rule", RULES)
def test_any_rule_is_saved_and_exported(rule, folder, tmp_path):
    model = ucr.load_model(folder, device="cpu")
    plain, paged = model.prompt([PAGE.size]), rule == "srswa"
    assert (
        adapt(model, replace(SRSWA, rule=rule, positions="page2d" if paged else "absolute"))
        == ["<PAGE>"] * paged
    )
    assert model.detokenize(model.prompt([PAGE.size])) == model.detokenize(plain).replace(
        "<img>", "<PAGE>" * paged + "<img>"
    )
    target = model.target([BLOCKS])
    for write in (save_model, export_model):
        write(model, tmp_path / write.__name__)
        again = ucr.load_model(tmp_path / write.__name__, device="cpu")
        assert (again.config, again.preprocessing()) == (model.config, model.preprocessing())
        assert torch.equal(logits(again, [PAGE], target), logits(model, [PAGE], target))


def test_the_base_model_has_neither_forks_nor_a_draft_block(folder):
    change_config(folder, fork_token_id=None, child_token_id=None)
    with pytest.raises(ucr.InputError, match=r"unexpected tensor language_model\.mtp"):
        ucr.load_model(folder)
    weights = load_file(folder / "model.safetensors")
    save_file({name: x for name, x in weights.items() if ".mtp." not in name}, folder / "model.safetensors")
    config = ucr.load_model(folder).config
    assert (config.decoder.forks, config.decoder.mtp, config.instruction) == (None, None, "document parsing.")


def test_a_model_without_the_markers_is_given_them_for_training(folder):
    model = ucr.load_model(folder, forks=False)
    model.tokenizer = type(model.tokenizer).from_str(model.tokenizer.to_str().replace("<CHILD>", "<OTHER>"))
    assert adapt(model, model.config.decoder.attention, dialect="hpd") == ["<CHILD>"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ps_version": "v1"}, "ps_version='v1' is not supported"),
        ({"force_image_size": 64}, "force_image_size=64"),
        ({"llm_config": {"model_type": "qwen2"}}, "llm_config.model_type='qwen2'"),
        ({"llm_config": {"rope_scaling": {"factor": 2}}}, "rope_scaling"),
        ({"vision_config": {"qk_normalization": True}}, "qk_normalization"),
        ({"vision_config": {"hidden_size": "wide"}}, "hidden_size"),
        ({"min_dynamic_patch": 9}, "at least 9 tiles"),
        ({"child_token_id": None}, "child_token_id"),
        ({"fork_token_id": 6}, "ids are not those"),
        ({"image_token_id": None}, "ids are not those"),
    ],
)
def test_configs_that_we_cannot_follow_are_refused(folder, changes, message):
    change_config(folder, **changes)
    with pytest.raises(ucr.InputError, match=message):
        ucr.load_model(folder)


@pytest.mark.slow
def test_it_trains_with_the_tower_frozen(folder, tmp_path):
    change_config(folder, llm_config={"max_position_embeddings": 4096}, max_dynamic_patch=1)
    steps = train(tmp_path / "run", f"model={folder}", "attention=srswa", "freeze=[vision]", "split=pages")
    assert all(math.isfinite(step["loss"]) for step in steps)
    assert read_config(tmp_path / "run/model").decoder.attention.rule == "srswa"
    before, after = (load_file(x / "model.safetensors") for x in (folder, tmp_path / "run/model"))
    kept = {name for name in before if torch.equal(before[name], after[name])}
    assert kept == {name for name in before if name.startswith("vision_model.")}


@pytest.mark.parametrize("forks", [True, False])
@torch.no_grad()
def test_parse_writes_the_greedy_tokens_of_transformers(forks, tmp_path):
    theirs, model = write_small_hpd(tmp_path), ucr.load_model(tmp_path, device="cpu", forks=forks)
    model.reconfigure(replace(model.config, max_page_tokens=10))
    prompt, pixels = model.prompt([PAGE.size]), pixel_values(model.tiling, PAGE)
    fork, child, *letters = model.tokenize("<FORK><CHILD>abcdefghijklmnopqrstuvwxyz")

    def greedy(output, count):
        for _ in range(count):
            scores = theirs(input_ids=torch.tensor([prompt + output]), pixel_values=pixels).logits[0, -1]
            output = [*output, int(scores.argmax())]
        return output

    # The model is to write only letters, and to fork in place of its third.
    head = theirs.lm_head.weight
    head[[token for token in range(len(head)) if token not in letters]] = 0
    third = greedy([], 3)[-1]
    head[[fork, third]] = head[[third, fork]]
    model.decoder.lm_head.weight.copy_(head)
    layout = greedy([], 6)
    wanted = greedy([*layout[: layout.index(fork)], child], 1) if forks else layout

    PAGE.save(tmp_path / "page.png")
    (page,) = ucr.parse(tmp_path / "page.png", model).pages
    assert page.raw.startswith(model.detokenize(wanted))
