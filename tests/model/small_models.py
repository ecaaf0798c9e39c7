"""Small random models with the prompts and tokenizers' shapes of the released ones."""

import json
from dataclasses import replace

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import ucr
from ucr.attention.config import AttentionConfig
from ucr.model.loading import new_model
from ucr.model.unlimited.model import Unlimited

SRSWA = AttentionConfig(rule="srswa", positions="page2d", window=16, block_size=8, top_k=3, router_dim=8)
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
def logits(model, images, answer):
    prompt = model.prompt([image.size for image in images])
    features = model.encode(images, len(images))
    return model.decoder.score(prompt + answer, prompt_length=len(prompt), image_features=features)


def read_config_json(folder):
    return json.loads((folder / "config.json").read_text())
