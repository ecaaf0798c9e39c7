"""Check that vLLM, SGLang and transformers either compute an exported model's attention rule or refuse it.

pip download --no-deps -d wheels vllm==0.36.0 sglang==1.0.1
pip install --no-deps --target old transformers==4.57.6 'huggingface_hub<1' 'tokenizers<0.23'
python benchmarks/exports.py wheels --transformers4 old

Neither server runs without a GPU, so their config classes and the functions that read a sieve's settings are
taken from the wheels and run alone. transformers' processor of Unlimited-OCR needs torchvision.
"""

import argparse
import ast
import dataclasses
import json
import logging
import math
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from huggingface_hub.dataclasses import strict
from PIL import Image

import ucr
from benchmarks.reporting import Row, report
from ucr.attention.config import AttentionConfig
from ucr.model.adapting import adapt
from ucr.model.base import Model
from ucr.model.export import export_model
from ucr.model.loading import new_model
from ucr.model.sources import DEFAULT_MODEL, locate
from ucr.store.files import read_json
from ucr.verify.pages import known_pages

NANO = str(Path(__file__).parent.parent / "tests/data/nano")
SIEVE = AttentionConfig(rule="srswa", positions="page2d", window=64, router_dim=48)
RULES = {
    "full": AttentionConfig(),
    "DeepSeek-OCR": AttentionConfig(),
    "rswa, window 32": AttentionConfig(rule="rswa", window=32),
    "rswa, window 256": AttentionConfig(rule="rswa", window=256),
    "rswa, page2d": AttentionConfig(rule="rswa", positions="page2d"),
    "swa": AttentionConfig(rule="swa"),
    "srswa": SIEVE,
    "srswa, K 20": replace(SIEVE, top_k=20),
    "srswa, K 32": replace(SIEVE, top_k=32),
    "srswa, no gate": replace(SIEVE, page_gate=False),
    "srswa, narrow router": replace(SIEVE, router_dim=16),
    "srswa, window 48": replace(SIEVE, window=48),
    "srswa, per_page": replace(SIEVE, positions="per_page"),
}
DEFINITIONS: dict[str, dict[str, str | tuple[str, ...]]] = {
    "vllm": {
        "transformers_utils/configs/deepseek_vl2.py": "Config",
        "transformers_utils/configs/unlimited_ocr.py": "Config",
        "model_executor/models/config.py": ("VerifyAndUpdateConfig", "UnlimitedOCRForCausalLMConfig"),
        "model_executor/layers/dash_attention.py": ("entmax15", "route_blocks"),
    },
    "sglang": {
        "srt/configs/deepseekvl2.py": "DeepseekV2Config",
        "srt/configs/deepseek_ocr.py": "Config",
        "srt/configs/unlimited_ocr.py": "Config",
        "srt/hf_transformers/common.py": "_is_deepseek_ocr_model",
        "srt/layers/attention/unlimited_dash_ops/dash_router.py": "",
        "kernels/ops/attention/unlimited_ocr_dash/route.py": "_check_out_slots",
    },
}
# It runs under either version of transformers, and prints a prompt and the first tokens of its output.
PROBE = """
import sys, transformers
from PIL import Image
folder, image, kind, text = sys.argv[1:]
model = getattr(transformers, kind + "ForConditionalGeneration").from_pretrained(folder, dtype="float32")
processor = transformers.AutoProcessor.from_pretrained(folder)
if kind == "Idefics3":
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
    text = processor.apply_chat_template([turn], add_generation_prompt=True)
inputs = processor(images=[Image.open(image)], text=text, return_tensors="pt")
print(model.generate(**inputs, max_new_tokens=48, do_sample=False, use_cache=True)[0].tolist())
"""


def taken_from(wheels: Path, package: str) -> SimpleNamespace:
    """Load from a wheel the classes and functions that DEFINITIONS lists, without their modules' imports."""
    scope = {name: getattr(transformers, name) for name in ("PreTrainedConfig", "DeepseekV2Config")}
    scope |= {"PretrainedConfig": transformers.PreTrainedConfig, "__name__": __name__}
    scope |= {"torch": torch, "math": math, "strict": strict, "dataclass": dataclasses.dataclass, "Any": Any}
    scope |= {"envs": SimpleNamespace(VLLM_BATCH_INVARIANT=False), "DeepseekOCRProcessor": None}
    scope |= {"UnlimitedOCRHFProcessor": None, "register_customized_processor": lambda **_: lambda kind: kind}
    with zipfile.ZipFile(next(wheels.glob(f"{package}-*.whl"))) as wheel:
        for path, endings in DEFINITIONS[package].items():
            module = ast.parse(wheel.read(f"{package}/{path}"))
            definitions = (x for x in module.body if isinstance(x, ast.ClassDef | ast.FunctionDef))
            module.body = [x for x in definitions if x.name.endswith(endings)]
            exec(compile(module, path, "exec"), scope)
    return SimpleNamespace(**scope)


def described(window: int, context: int, blocks: int = 0, gate: bool = True) -> str:
    if blocks:
        return f"window {window}, {blocks} blocks" + ("" if gate else ", no gate")
    return "full" if window >= context else f"window {window}"


def in_vllm(vllm: SimpleNamespace, folder: Path) -> str:
    model_type = read_json(folder / "config.json")["model_type"]
    if model_type == "deepseek_vl_v2":
        config = vllm.DeepseekVLV2Config.from_pretrained(folder)
        return "full" if config.model_type == "deepseek_ocr" else "DeepSeek-VL2"
    kind = vllm.UnlimitedOCRConfig if model_type.startswith("unlimited") else transformers.AutoConfig
    config = kind.from_pretrained(folder)
    served = SimpleNamespace(hf_config=config, model_arch_config=SimpleNamespace())
    vllm.UnlimitedOCRForCausalLMConfig.verify_and_update_model_config(served)
    blocks = 0
    if sparse := getattr(config, "sparse_attention_config", None):
        blocks = vllm.route_blocks(torch.randn(1, 99), torch.ones(1, 99, dtype=torch.bool), sparse, 0)[
            0
        ].numel()
    return described(config.text_config.rswa_window, config.text_config.max_position_embeddings, blocks)


def in_sglang(sglang: SimpleNamespace, folder: Path) -> str:
    kinds = {kind.model_type: kind for kind in (sglang.UnlimitedOCRConfig, sglang.UnlimitedVLConfig)}
    kinds["deepseek_vl_v2"] = sglang.DeepseekVLV2Config
    kind = kinds.get(read_json(folder / "config.json")["model_type"], transformers.AutoConfig)
    config = kind.from_pretrained(folder)
    if kind is sglang.DeepseekVLV2Config:
        return "full" if sglang._is_deepseek_ocr_model(config) else "DeepSeek-VL2"
    context = config.text_config.max_position_embeddings
    if not (sparse := getattr(config, "sparse_attention_config", None)):
        return described(config.sliding_window_size, context)
    router = sglang.router_from_sparse_config(sparse, 0)
    slots = sglang._check_out_slots(router.out_slots, router.topm, torch.empty(router.out_slots))
    window = sparse["sparse_local_block"] * sparse["sparse_block_size"]
    return described(window, context, min(slots, router.budget_remote), router.image_only)


def judged(load: Callable[..., str], server: SimpleNamespace, folder: Path, model: Model) -> str:
    try:
        found = load(server, folder)
    except (ValueError, AssertionError):
        return "refuses"
    attention, rule = model.config.decoder.attention, model.config.decoder.attention.visibility
    wanted = described(
        rule.window, model.config.decoder.context, attention.top_k * rule.selects, attention.page_gate
    )
    is_known = rule.reads_prompt and attention.positions == ("page2d" if rule.selects else "absolute")
    return found if is_known and found == wanted else f"WRONG: {found}"


def probed(model: Model, folder: Path, page: Path, installed: Path | None = None) -> list[int] | str:
    """Run an image through AutoProcessor and greedy decoding. Return the tokens, or else the error."""
    text = model.instruction(1)
    marked = "<PAGE>" * (model.config.decoder.page_token is not None) + "<image>" + text
    arguments = ("Idefics3", text) if model.config.family == "idefics3" else ("UnlimitedOcr", marked)
    paths = [str(installed), *sys.path] if installed else sys.path
    command = [sys.executable, "-c", PROBE, str(folder), str(page), *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().splitlines()[-1]
        return "refuses" if "only ucr" in cause else f"WRONG: {cause[:90]}"
    return json.loads(done.stdout.splitlines()[-1])


@torch.no_grad()
def in_transformers_5(model: Model, folder: Path, page: Path) -> str:
    if isinstance(tokens := probed(model, folder, page), str):
        return tokens
    image = Image.open(page)
    prompt = model.prompt([image.size])
    if tokens[: len(prompt)] != prompt:
        return "WRONG: another prompt"
    logits = model.decoder.score(tokens, prompt_length=len(prompt), image_features=model.encode([image], 1))
    is_same = logits.argmax(-1)[len(prompt) - 1 : -1].tolist() == tokens[len(prompt) :]
    return "same tokens" if is_same else "WRONG: other tokens"


def in_transformers_4(model: Model, folder: Path, page: Path, installed: Path) -> str:
    """Compare an export with the original under transformers 4.57, whose patch positions differ from 5's."""
    if isinstance(tokens := probed(model, folder, page, installed), str):
        return tokens
    is_same = tokens == probed(model, locate(DEFAULT_MODEL), page, installed)
    return "as the original" if is_same else "WRONG: other tokens"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wheels", type=Path, help="a folder with the wheels of vLLM and SGLang")
    parser.add_argument("--transformers4", type=Path, help="where it is installed; adds granite-docling")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    vllm, sglang = (taken_from(arguments.wheels, package) for package in DEFINITIONS)
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, attention in RULES.items():
            model, folder = new_model("nano"), Path(scratch, str(len(rows)))
            adapt(model, attention)
            if name == "DeepSeek-OCR":
                model.reconfigure(replace(model.config, multi_page_instruction=None))
            export_model(model, folder)
            row = {
                "vLLM": judged(in_vllm, vllm, folder, model),
                "SGLang": judged(in_sglang, sglang, folder, model),
            }
            rows.append({"model": name} | row)

        cases = [(NANO, "rswa"), (NANO, "swa")] if find_spec("torchvision") else []
        if arguments.transformers4:
            cases += [(DEFAULT_MODEL, "full"), (DEFAULT_MODEL, "rswa")]
        for source, rule in cases:
            model, folder = ucr.load_model(source, device="cpu"), Path(scratch, str(len(rows)))
            adapt(model, AttentionConfig(rule=rule, window=32))
            export_model(model, folder)
            known_pages(model.config)[0][0].save(page := Path(scratch, "page.png"))
            row = {"transformers 5": in_transformers_5(model, folder, page)}
            if source == DEFAULT_MODEL:
                row["transformers 4"] = in_transformers_4(model, folder, page, arguments.transformers4)
            rows.append({"model": f"{Path(source).name}, {rule}"} | row)
    report(rows, "exports", None)
    sys.exit(any("WRONG" in value for row in rows for value in row.values()))


if __name__ == "__main__":
    main()
