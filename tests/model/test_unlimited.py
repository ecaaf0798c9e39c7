"""The Unlimited family without its weights: released names and shapes, and transformers as an oracle."""

import json
import re

import pytest
import torch
import transformers
from accelerate import init_empty_weights
from PIL import Image, ImageOps

import ucr
from benchmarks.full_size import manifest_shapes
from ucr.model.config import ViewConfig
from ucr.model.config_files import read_config
from ucr.model.unlimited.model import Unlimited
from ucr.model.unlimited.views import global_view, tile_grid
from ucr.model.weights import stored_shape
from ucr.nano.tokenizer import nano_tokenizer

IMAGE = 2  # as in nano's tokenizer


@pytest.fixture(scope="module")
def released(shared_data):
    with init_empty_weights():
        return {
            v: Unlimited(read_config(shared_data / "models" / v), nano_tokenizer(), None)
            for v in ("v1", "v2")
        }


@pytest.mark.parametrize(("version", "count", "unused"), [("v1", 2710, 1), ("v2", 2819, 2 + 4 * 12)])
def test_every_released_tensor_is_consumed_or_known_to_be_unused(
    shared_data, released, version, count, unused
):
    model, shapes = (
        released[version],
        manifest_shapes(shared_data / "models" / version / "tensor_manifest.json"),
    )
    ours = model.stored_tensors()
    used = {name: shape for name, shape in shapes.items() if not re.search(model.unused_tensors, name)}
    assert (len(shapes), len(shapes) - len(used)) == (count, unused)
    assert {name: stored_shape(parts) for name, parts in ours.items()} == used
    assert sum(part.numel() for parts in ours.values() for part in parts) == sum(
        map(torch.numel, model.parameters())
    )


@pytest.mark.parametrize(
    ("size", "v1", "v2"),
    [
        ((1240, 1754), 903, 903),
        ((2481, 3508), 2733, 903),
        ((2550, 3300), 1513, 1513),
        ((1920, 1080), 3113, 1803),
        ((1024, 1024), 693, 693),
        ((3000, 3000), 2823, 1913),
        ((640, 640), 273, 273),
    ],
)
def test_image_tokens_of_a_single_page(released, size, v1, v2):
    assert [model.prompt([size]).count(128815) for model in released.values()] == [v1, v2]


def test_prompts_of_several_pages(released):
    sizes, page = [(1240, 1754)] * 2, [128815] * 273
    instruction = released["v1"].tokenize("Multi page parsing.")
    assert released["v1"].prompt(sizes) == [0, *page, *page, *instruction]
    assert released["v2"].prompt(sizes) == [0, 128827, *page, 128827, *page, *instruction]


def test_the_versions_are_told_apart(shared_data, released, tmp_path):
    # DeepSeek-OCR's config is taken to be v1's with its own model type and no window.
    config = json.loads((shared_data / "models/v1/config.json").read_text()) | {
        "model_type": "deepseek_vl_v2"
    }
    del (
        config["sliding_window"],
        config["sliding_window_size"],
        config["language_config"]["sliding_window_size"],
    )
    (tmp_path / "config.json").write_text(json.dumps(config))
    configs = [read_config(tmp_path), released["v1"].config, released["v2"].config]
    assert [(c.decoder.attention.rule, c.decoder.rope_theta, c.dialect) for c in configs] == [
        ("full", 10000, "unlimited-1"),
        ("rswa", 10000, "unlimited-1"),
        ("srswa", 10000, "unlimited-2"),
    ]
    assert configs[0].multi_page_instruction is None


def test_modes():
    grids = [tile_grid((1240, 1754), ViewConfig(mode=mode), n) for mode in ("base", "gundam") for n in (1, 2)]
    assert grids == [(0, 0), (0, 0), (2, 3), (2, 3)]


def test_a_sliver_of_a_page_has_a_global_view():
    assert global_view(Image.new("RGB", (5000, 1)), ViewConfig()).size == (1024, 1024)


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    """A small random model of transformers', and the folder in which it saved itself."""
    sam = {
        "hidden_size": 8,
        "output_channels": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 1,
        "mlp_dim": 8,
    }
    sam |= {"global_attn_indexes": [1], "downsample_channels": [8, 16]}
    clip = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {
        "vocab_size": 350,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "sliding_window": 8,
    }
    text |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    text |= {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    config = transformers.UnlimitedOcrConfig(
        vision_config={"sam_config": sam, "encoder_config": clip}, text_config=text, image_token_id=IMAGE
    )
    torch.manual_seed(0)
    model = transformers.UnlimitedOcrForConditionalGeneration(config).eval().requires_grad_(False)
    for name, weight in model.named_parameters():  # many start at zero, which would hide a mix-up
        weight.normal_(mean=float("norm" in name and name.endswith("weight")), std=0.2)
    folder = tmp_path_factory.mktemp("unlimited")
    model.save_pretrained(folder)
    nano_tokenizer().save(str(folder / "tokenizer.json"))
    return model, folder


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "pages"), [("base", 2), ("gundam", 1)])
@torch.no_grad()
def test_pixels_to_logits_equal_transformers(oracle, mode, pages):
    theirs, folder = oracle
    ours = ucr.load_model(folder, device="cpu", image_mode=mode)
    images = [
        Image.fromarray(torch.randint(256, (1200, 800, 3), dtype=torch.uint8).numpy()) for _ in range(pages)
    ]

    def pixels(image):
        return (
            torch.tensor(bytearray(image.tobytes())).view(image.height, image.width, 3).movedim(2, 0) / 127.5
            - 1
        )

    # transformers' own preprocessing needs torchvision, so the views are made again here, in another way.
    inputs = {
        "pixel_values": torch.stack([pixels(ImageOps.pad(x, (1024, 1024), color="#7f7f7f")) for x in images])
    }
    if mode == "gundam":
        tiles = pixels(images[0].resize((1280, 1920))).unfold(1, 640, 640).unfold(2, 640, 640)
        inputs |= {"pixel_values_local": tiles.flatten(1, 2).transpose(0, 1)}
        inputs |= {"num_local_patches": [6], "patches_grid": [[2, 3]]}

    prompt, answer = ours.prompt([image.size for image in images]), torch.randint(8, 300, (30,)).tolist()
    output = theirs(input_ids=torch.tensor([prompt]), **inputs, use_cache=True)
    wanted = [output.logits[0]]
    for token in answer:  # its window applies only through its cache
        output = theirs(input_ids=torch.tensor([[token]]), cache=output.cache, use_cache=True)
        wanted.append(output.logits[0])
    found = ours.decoder.score(
        prompt + answer, prompt_length=len(prompt), image_features=ours.encode(images, pages)
    )
    torch.testing.assert_close(found, torch.cat(wanted), atol=2e-4, rtol=0)
