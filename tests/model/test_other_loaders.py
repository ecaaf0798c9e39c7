"""What vLLM, SGLang and transformers 4 read in an export. `benchmarks/exports.py` asks their own classes."""

import json
from dataclasses import replace

import pytest
import transformers

import ucr
from model.small_models import (
    RSWA,
    SRSWA,
    read_config_json,
    small_deepseek,
    small_granite,
    small_v1,
    write_small_hpd,
)
from ucr.attention.config import AttentionConfig
from ucr.attention.positions import SCHEMES
from ucr.attention.rules import RULES
from ucr.model.adapting import adapt
from ucr.model.config import ViewConfig
from ucr.model.config_files import config_of, read_config
from ucr.model.export import export_model

V2 = replace(SRSWA, router_dim=48)


def exported(model, folder, attention=None):
    if attention:
        adapt(model, attention)
    warnings = " ".join(export_model(model, folder))
    assert read_config(folder).decoder.attention == model.config.decoder.attention
    return read_config_json(folder), warnings


@pytest.mark.parametrize(("attention", "window"), [(RSWA, 16), (AttentionConfig(rule="full"), 262144)])
def test_each_loader_finds_the_window_under_its_own_key(attention, window, tmp_path):
    fields, _ = exported(small_v1(), tmp_path, attention)
    assert [fields[key] for key in ("rswa_window", "sliding_window_size", "sliding_window")] == [window] * 3


def test_vllms_key_is_read_and_must_agree_with_the_others(tmp_path):
    fields, _ = exported(small_v1(), tmp_path)
    alone = fields | {"rswa_window": 64, "sliding_window_size": None, "sliding_window": None}
    assert config_of(alone, tmp_path).decoder.attention == replace(RSWA, window=64)
    with pytest.raises(ucr.InputError, match="rswa_window=64, and other loaders a window of 16"):
        config_of(fields | {"rswa_window": 64}, tmp_path)


@pytest.mark.parametrize(
    ("changes", "window", "shortlist", "refusing"),
    [
        ({"top_k": 16}, 16, 16, []),
        ({"top_k": 32}, -1, 32, ["vLLM"]),
        ({"top_k": 20}, -1, 20, ["vLLM", "SGLang"]),
        ({"router_dim": 8}, 16, 16, ["vLLM"]),
        ({"page_gate": False}, 16, 16, ["vLLM"]),
    ],
)
def test_a_server_follows_the_sieve_or_refuses_it(changes, window, shortlist, refusing, tmp_path):
    attention = replace(V2, **changes)
    fields, warnings = exported(small_v1(), tmp_path, attention)
    sparse = fields["sparse_attention_config"]
    assert (fields["rswa_window"], sparse["dash_infer_topm"]) == (window, shortlist)
    assert sparse["dash_image_only"] == sparse["image_bucket_constraint"] == attention.page_gate
    assert [server for server in ("vLLM", "SGLang") if server in warnings] == refusing


def test_image_blocks_of_all_pages_are_no_rule_of_ours_but_in_an_earlier_export(tmp_path):
    fields, _ = exported(small_v1(), tmp_path, replace(V2, page_gate=False))
    fields["sparse_attention_config"]["dash_image_only"] = True
    assert not config_of(fields, tmp_path).decoder.attention.page_gate
    del fields["ucr"]
    with pytest.raises(ucr.InputError, match="dash_image_only"):
        config_of(fields, tmp_path)


def test_deepseek_ocr_keeps_its_own_form(tmp_path):
    fields, _ = exported(small_deepseek(), tmp_path)
    text = fields["language_config"]
    assert (fields["model_type"], fields["architectures"]) == ("deepseek_vl_v2", ["DeepseekOCRForCausalLM"])
    assert (text["architectures"], text["v_head_dim"]) == (["DeepseekV2ForCausalLM"], 0)
    assert fields["auto_map"] == {"AutoModel": "modeling_deepseekocr.DeepseekOCRForCausalLM"}
    assert not any(value for key, value in (fields | text).items() if "window" in key)
    with pytest.raises(Exception, match="sliding_window"):
        transformers.UnlimitedOcrForConditionalGeneration.from_pretrained(tmp_path)

    # Servers have no window for DeepSeek-OCR, so one that was tuned to R-SWA is Unlimited-OCR to them.
    fields, _ = exported(small_deepseek(), tmp_path, RSWA)
    assert (fields["model_type"], fields["rswa_window"]) == ("unlimited_ocr", 16)


def small_hpd(folder):
    write_small_hpd(folder)
    return ucr.load_model(folder, device="cpu")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "kind", "known"),
    [
        (
            lambda _: small_v1(),
            "UnlimitedOcr",
            [("full", "absolute"), ("rswa", "absolute"), ("srswa", "page2d")],
        ),
        (small_granite, "Idefics3", [("full", "absolute")]),
        (small_hpd, "InternVL", [("full", "absolute")]),
    ],
    ids=["unlimited", "idefics3", "internvl"],
)
def test_a_rule_that_the_form_cannot_say_is_refused_by_other_loaders(build, kind, known, tmp_path):
    for rule in RULES:
        for positions in SCHEMES:
            if (rule, positions) == ("swa", "per_page"):  # no model has it
                continue
            folder, attention = tmp_path / f"{rule}-{positions}", replace(V2, rule=rule, positions=positions)
            fields, warnings = exported(build(tmp_path / "base"), folder, attention)
            names = [fields["model_type"], *fields["architectures"]]
            is_refused = (rule, positions) not in known
            assert [name.startswith("ucr_") for name in names] == [is_refused] * 2
            assert ("only ucr" in warnings) == is_refused
            if is_refused:
                with pytest.raises(ValueError, match="ucr_"):  # as vLLM and SGLang read a config
                    transformers.AutoConfig.from_pretrained(folder)
            if is_refused and (rule, positions) == ("swa", "absolute") and kind != "InternVL":
                with pytest.raises(ValueError, match="only ucr can run this model, which has attention swa"):
                    getattr(transformers, f"{kind}ForConditionalGeneration").from_pretrained(folder)


def test_the_processor_of_transformers_is_told_the_views_and_gets_bos(tmp_path):
    model = small_v1(views=ViewConfig(global_size=256, tile_size=160, max_tiles=4))
    export_model(model, tmp_path)
    images = json.loads((tmp_path / "preprocessor_config.json").read_text())
    assert images["size"] == {"height": 256, "width": 256}
    assert (images["tile_size"], images["max_patches"], images["crop_to_patches"]) == (160, 4, True)
    assert hasattr(transformers, images["processor_class"])
    assert hasattr(transformers, images["image_processor_type"])
    assert json.loads((tmp_path / "processor_config.json").read_text())["patch_size"] == 4

    prompt = model.prompt([(300, 200)])
    text = "<image>" * model.image_tokens((300, 200), 1) + "document parsing."
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).encode(text) == prompt
    assert ucr.load_model(tmp_path).prompt([(300, 200)]) == prompt


def test_granite_has_the_files_that_transformers_4_reads(tmp_path):
    model, folder = small_granite(tmp_path / "base"), tmp_path / "out"
    export_model(model, folder)
    tokenizer, processor, images = (
        json.loads((folder / f"{name}_config.json").read_text())
        for name in ("tokenizer", "processor", "preprocessor")
    )
    assert "extra_special_tokens" not in tokenizer and "<image>" in tokenizer["additional_special_tokens"]
    assert tokenizer["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert processor == {"image_seq_len": 4, "processor_class": "Idefics3Processor"}
    assert images["image_processor_type"] == "Idefics3ImageProcessor"
    assert ucr.load_model(folder).preprocessing() == model.preprocessing()


def test_the_changelogs_steps_give_transformers_an_export_as_before(tmp_path):
    kind, path = transformers.UnlimitedOcrForConditionalGeneration, tmp_path / "config.json"
    fields, _ = exported(small_deepseek(), tmp_path)
    context = fields["max_position_embeddings"]
    path.write_text(json.dumps(fields | {"model_type": "unlimited_ocr", "sliding_window": context}))
    loaded, info = kind.from_pretrained(tmp_path, output_loading_info=True)
    assert loaded.config.text_config.sliding_window == context and not any(info.values())

    fields, _ = exported(small_v1(), tmp_path / "swa", replace(RSWA, rule="swa"))
    del fields["transformers_weights"]
    (tmp_path / "swa/config.json").write_text(json.dumps(fields).replace('"ucr_', '"'))
    assert not any(kind.from_pretrained(tmp_path / "swa", output_loading_info=True)[1].values())
