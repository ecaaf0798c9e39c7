"""Small random models with the prompts and tokenizers' shapes of the released ones."""

import json
from dataclasses import replace

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import ucr
from ucr.attention.config import NO_BIAS, AttentionConfig
from ucr.model.loading import new_model
from ucr.model.unlimited.model import Unlimited

SRSWA = AttentionConfig(rule="srswa", positions="page2d", window=16, block_size=8, top_k=3, router_dim=8)
SEPARATE = replace(SRSWA, positions="per_page", block_size=2, sigma=NO_BIAS)
RSWA = AttentionConfig(rule="rswa", window=16)


def byte_tokenizer(special, size=0):
    """The special tokens, a token for each byte, and fillers up to `size`."""
    tokens = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokens += [f"filler{index}" for index in range(len(tokens), size)]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special))
    return tokenizer


def small_v1(rows=259, **changes):
    """nano's architecture with v1's prompt, and 259 tokens of which none is <PAGE>."""
    nano = new_model("nano").config
    decoder = replace(nano.decoder, vocab_size=rows, page_token=None, attention=RSWA)
    v1 = {"dialect": "unlimited-1", "instruction": "document parsing.", "max_page_tokens": 5}
    config = replace(nano, decoder=decoder, **v1 | changes)
    return Unlimited(config, byte_tokenizer(["<bos>", "<eos>", "<image>"]), None).eval()


def small_deepseek():
    model = small_v1(instruction="\nConvert the document to markdown.", multi_page_instruction=None)
    model.switch_attention(AttentionConfig(rule="full"))
    return model


def small_granite(folder):
    """Saved by transformers. Like granite-docling it has tied embeddings, and a token past their end."""
    special = ["<bos>", "<eos>", "<image>", "<fake_token_around_image>", "<global-img>"]
    tokenizer = byte_tokenizer(special)
    text = {"model_type": "llama", "vocab_size": 261, "hidden_size": 32, "intermediate_size": 32}
    text |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 1}
    text |= {"bos_token_id": 0, "eos_token_id": 1, "max_position_embeddings": 1024, "initializer_range": 0.3}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Idefics3Config(
        text_config=text | {"tie_word_embeddings": True},
        vision_config=vision | {"image_size": 32, "patch_size": 8, "initializer_range": 0.3},
        image_token_id=2,
        pad_token_id=1,
        tie_word_embeddings=True,
    )
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessorPil(
            size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
        ),
        transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(tokenizer.to_str())),
        image_seq_len=4,
        chat_template="<bos><image>{{ messages[0].content[1].text }}:",
    ).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    model = ucr.load_model(folder, device="cpu")
    model.reconfigure(replace(model.config, max_page_tokens=5))
    return model


@torch.no_grad()
def write_small_hpd(folder):
    """A checkpoint in HPD-Parsing's released form. Returns the model of transformers that has its weights."""
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<img>", "</img>", "<IMG_CONTEXT>"]
    text = {"model_type": "qwen3", "vocab_size": 265, "hidden_size": 24, "intermediate_size": 40}
    text |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    text |= {"max_position_embeddings": 1024, "rope_theta": 1e6, "eos_token_id": 2, "bos_token_id": 0}
    vision = {"hidden_size": 16, "intermediate_size": 20, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision |= {"image_size": 32, "patch_size": 8, "hidden_act": "gelu", "layer_norm_eps": 1e-6}
    config = transformers.InternVLConfig(
        text_config=dict(text),
        vision_config=vision | {"attention_bias": True},
        image_token_id=5,
        tie_word_embeddings=False,
    )
    theirs = transformers.InternVLForConditionalGeneration(config).eval()
    for weight in theirs.parameters():  # so that no two norms or scales are alike
        weight.add_(0.2 * torch.randn_like(weight))

    tower, projector = theirs.model.vision_tower, theirs.model.multi_modal_projector
    modules = {"language_model.model": theirs.model.language_model, "language_model.lm_head": theirs.lm_head}
    modules |= {"mlp1.0": projector.layer_norm, "mlp1.1": projector.linear_1, "mlp1.3": projector.linear_2}
    modules["vision_model.embeddings.patch_embedding"] = tower.embeddings.patch_embeddings.projection
    weights = {
        "vision_model.embeddings.class_embedding": tower.embeddings.cls_token,
        "vision_model.embeddings.position_embedding": tower.embeddings.position_embeddings,
    }
    for index, layer in enumerate(tower.encoder.layer):
        at, attention = f"vision_model.encoder.layers.{index}.", layer.attention
        modules |= {at + "norm1": layer.layernorm_before, at + "norm2": layer.layernorm_after}
        modules |= {at + "attn.proj": attention.projection_layer, at + "mlp": layer.mlp}
        weights |= {at + "ls1": layer.lambda_1, at + "ls2": layer.lambda_2}
        for kind in ("weight", "bias"):
            parts = [attention.get_parameter(f"{x}_proj.{kind}") for x in "qkv"]
            weights[f"{at}attn.qkv.{kind}"] = torch.cat(parts)
    for prefix, module in modules.items():
        weights |= module.state_dict(prefix=f"{prefix}.")
    draft = {"pre_fc_norm_hidden": [24], "pre_fc_norm_embedding": [24], "norm": [24], "fc": [24, 48]}
    draft |= {f"layers.0.mlp.{x}_proj": [24, 40] if x == "down" else [40, 24] for x in ("gate", "up", "down")}
    weights |= {f"language_model.mtp.{name}.weight": torch.randn(shape) for name, shape in draft.items()}

    fields = {"model_type": "internvl_chat", "llm_config": text, "vision_config": vision}
    fields |= {"force_image_size": 32, "min_dynamic_patch": 1, "max_dynamic_patch": 5, "use_thumbnail": True}
    fields |= {"image_token_id": 5, "fork_token_id": 7, "child_token_id": 8}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(fields))
    byte_tokenizer([*special, "<BLOCK>", "<FORK>", "<CHILD>"]).save(str(folder / "tokenizer.json"))
    save_file(weights, folder / "model.safetensors")
    return theirs


@torch.no_grad()
def logits(model, images, answer):
    prompt = model.prompt([image.size for image in images])
    features = model.encode(images, model.pages_in_prompt(len(images)))
    return model.decoder.score(prompt + answer, prompt_length=len(prompt), image_features=features)


def read_config_json(folder):
    return json.loads((folder / "config.json").read_text())
