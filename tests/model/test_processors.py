"""A processor says without torch what its model would."""

from random import Random

import pytest
import torch
import transformers
from PIL import Image

import ucr
from model.small_models import small_granite
from support import python
from ucr.model.config_files import load_processor
from ucr.model.loading import load_without_weights


def prompt_of_transformers(model, size):
    turn = {
        "role": "user",
        "content": [{"type": "image"}, {"type": "text", "text": model.config.instruction}],
    }
    text = model.released_processor.apply_chat_template([turn], add_generation_prompt=True)
    return list(model.released_processor(text=text, images=[Image.new("RGB", size)])["input_ids"][0])


def test_idefics3_prompts_equal_transformers_at_any_size(tmp_path):
    model, rng = small_granite(tmp_path), Random(0)
    sizes = [
        (1, 1),
        (64, 32),
        (65, 33),
        (1, 50),
        *((rng.randint(1, 200), rng.randint(1, 200)) for _ in range(150)),
    ]
    for size in sizes:
        wanted = prompt_of_transformers(model, size)
        assert (model.prompt([size]), model.image_tokens(size, 1)) == (wanted, wanted.count(2)), size


@pytest.mark.slow
def test_granites_prompts_equal_transformers_and_need_no_torch(tmp_path):
    model = load_without_weights("ibm-granite/granite-docling-258M")
    for size in [(1191, 1684), (1224, 1584), (1684, 1191), (1000, 251), (750, 1000), (751, 1000)]:
        assert model.prompt([size]) == prompt_of_transformers(model, size), size
    pages, sizes = [[ucr.Block("text", "Cut", (1, 2, 3, 4), continues=True)], []], [(1191, 1684)] * 2
    adapted, processor = load_without_weights("granite-srswa"), load_processor("granite-srswa")
    assert (processor.prompt(sizes), processor.target(pages)) == (
        adapted.prompt(sizes),
        adapted.target(pages),
    )
    program = "import sys; from ucr.model.config_files import load_processor as load; "
    python(
        "-c",
        program + "load('granite-srswa').prompt([(9, 9)]); sys.exit('torch' in sys.modules)",
        cwd=tmp_path,
    )


@pytest.mark.slow
@torch.no_grad()
def test_a_llama_with_biases_equals_transformers(tmp_path):
    small_granite(tmp_path)
    config = transformers.Idefics3Config.from_pretrained(tmp_path)
    config.text_config.attention_bias = config.text_config.mlp_bias = True
    theirs, ids = transformers.Idefics3ForConditionalGeneration(config).eval(), torch.arange(10, 40)
    for name, weight in theirs.named_parameters():
        weight.add_(0.3 * torch.randn_like(weight) * name.endswith(".bias"))
    theirs.save_pretrained(tmp_path)
    found = ucr.Decoder.from_pretrained(tmp_path).score(ids, prompt_length=5)
    torch.testing.assert_close(found, theirs(ids[None]).logits[0], atol=2e-4, rtol=0)
