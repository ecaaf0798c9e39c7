"""Real weights on a real crop, through our decoder and cache."""

import json

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor
from typer.testing import CliRunner

import ucr
from ucr.cli import app
from ucr.model.loading import save_model
from ucr.model.sources import DEFAULT_MODEL

pytestmark = pytest.mark.slow


def test_a_crop_gives_transformers_tokens_and_the_right_text(shared_data, tmp_path):
    page = ucr.read_pages(shared_data / "documents/two_column_3p.pdf")[0]
    crop = page.crop(
        (0, page.height * 16 // 100, page.width, page.height * 33 // 100)
    )  # the title, in few tiles
    crop.save(tmp_path / "crop.png")
    arguments = ["parse", str(tmp_path / "crop.png"), "-o", str(tmp_path), "--device", "cpu"]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0

    processor = AutoProcessor.from_pretrained(DEFAULT_MODEL)
    theirs = AutoModelForImageTextToText.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
    content = [{"type": "image"}, {"type": "text", "text": "Convert this page to docling."}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    inputs = processor(text=prompt, images=[crop], return_tensors="pt")
    output = theirs.generate(**inputs, max_new_tokens=400, do_sample=False, use_cache=True)
    tokens = output[0, inputs["input_ids"].shape[1] : -1]

    result = json.loads((tmp_path / "crop.json").read_text())
    assert result["pages"][0]["raw"] == processor.tokenizer.decode(tokens).strip()
    assert result["stats"]["tokens"] == len(tokens)
    assert "Two-Column Document with Lorem Ipsum" in (tmp_path / "crop.md").read_text()


def test_it_saves_and_loads_again(tmp_path):
    model = ucr.load_model(DEFAULT_MODEL, device="cpu", dtype=torch.bfloat16)
    save_model(model, tmp_path / "model")
    again = ucr.load_model(tmp_path / "model", device="cpu", dtype=torch.bfloat16)
    assert again.prompt([(300, 100)]) == model.prompt([(300, 100)])
    assert all(map(torch.equal, again.parameters(), model.parameters()))
