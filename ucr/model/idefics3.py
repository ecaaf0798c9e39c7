"""The adapter of the Idefics3 family, for granite-docling."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import Idefics3Config, Idefics3Processor
from transformers.models.idefics3.modeling_idefics3 import Idefics3Connector, Idefics3VisionTransformer

from ucr.errors import InputError
from ucr.model.base import Model, Release, Size
from ucr.model.config import ModelConfig
from ucr.model.decoder import Decoder
from ucr.model.weights import StoredTensors, renamed


class Idefics3Encoder(nn.Module):
    def __init__(self, vision: dict[str, Any], width: int) -> None:
        super().__init__()
        text = {"model_type": "llama", "hidden_size": width, "num_attention_heads": 1}
        config = Idefics3Config(**vision, text_config=text, attn_implementation="sdpa")
        self.vision_model = Idefics3VisionTransformer(config.vision_config)
        self.connector = Idefics3Connector(config)

    def forward(self, tiles: Tensor) -> Tensor:
        """Tiles [V, 3, side, side] -> features [V * tokens per tile, C]."""
        # Otherwise the patches' channels would lie far apart in every layer's residual.
        tiles = tiles.to(next(self.parameters())).contiguous(memory_format=torch.channels_last)
        return self.connector(self.vision_model(tiles).last_hidden_state).flatten(0, 1)


class Idefics3(Model):
    model_types = ("idefics3",)
    unused_tensors = r"^lm_head\.weight$"  # a copy of the embeddings, where they are tied

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, folder: Path | None) -> None:
        super().__init__(config, tokenizer, folder)
        self.encoder = Idefics3Encoder(config.vision, config.decoder.hidden_size)
        try:
            # ucr's config.json has no model_type, so transformers would warn as if this were Mistral's.
            self.processor = Idefics3Processor.from_pretrained(
                folder, config=Idefics3Config(), trust_remote_code=False, fix_mistral_regex=False
            )
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"{folder}: no usable processor ({reason}); copy the whole checkpoint") from None
        self._prompts: dict[Size, list[int]] = {}

    @staticmethod
    def translate_config(released: dict[str, Any]) -> dict[str, Any]:
        text = released["text_config"]
        rope = text.get("rope_parameters") or text
        if text["model_type"] != "llama" or text.get("rope_scaling") or rope.get("factor"):
            raise InputError("text_config is not supported; only a Llama with unscaled rotary positions is")
        heads = text["num_attention_heads"]
        return {
            "family": "idefics3",
            "decoder": {
                "vocab_size": text["vocab_size"],
                "hidden_size": text["hidden_size"],
                "layers": text["num_hidden_layers"],
                "heads": heads,
                "kv_heads": text["num_key_value_heads"],
                "head_dim": text.get("head_dim") or text["hidden_size"] // heads,
                "mlp_size": text["intermediate_size"],
                "rope_theta": rope["rope_theta"],
                "norm_eps": text["rms_norm_eps"],
                "tied_embeddings": released.get("tie_word_embeddings", False),
                "context": text["max_position_embeddings"],
                "image_token": released["image_token_id"],
            },
            "vision": {"vision_config": released["vision_config"], "scale_factor": released["scale_factor"]},
            "dialect": "doctags",
            "instruction": "Convert this page to docling.",
            "bos_token": text["bos_token_id"],
            "eos_token": text["eos_token_id"],
            "max_page_tokens": text["max_position_embeddings"],
        }

    @staticmethod
    def decoder_tensors(decoder: Decoder) -> StoredTensors:
        return renamed(decoder, [(r"^(?!lm_head)", "model.text_model.")])

    def encoder_tensors(self) -> StoredTensors:
        return renamed(self.encoder, [("^", "model.")])

    def released_form(self) -> Release:
        config, decoder = self.config, self.config.decoder
        common = {
            "vocab_size": decoder.vocab_size,
            "tie_word_embeddings": decoder.tied_embeddings,
            "bos_token_id": config.bos_token,
            "eos_token_id": config.eos_token,
            "pad_token_id": config.eos_token,
        }
        text = {
            "model_type": "llama",
            "hidden_size": decoder.hidden_size,
            "num_hidden_layers": decoder.layers,
            "num_attention_heads": decoder.heads,
            "num_key_value_heads": decoder.kv_heads,
            "head_dim": decoder.head_dim,
            "intermediate_size": decoder.mlp_size,
            "rope_theta": decoder.rope_theta,
            "rms_norm_eps": decoder.norm_eps,
            "max_position_embeddings": decoder.context,
        }
        fields = {
            "model_type": "idefics3",
            "architectures": ["Idefics3ForConditionalGeneration"],
            "image_token_id": decoder.image_token,
            "text_config": text | common,
        }
        return Release(config, fields | common | config.vision, self.stored_tensors())

    def image_tokens(self, size: Size, pages_in_prompt: int) -> int:
        return self.joint_prompt([size]).count(self.config.decoder.image_token)

    def image_settings(self) -> dict[str, Any]:
        processor = self.processor.image_processor
        settings = json.loads(processor.to_json_string())
        # The class says whether Pillow or torchvision resizes. The saved names of classes decide nothing.
        return settings | {"image_processor_type": type(processor).__name__, "processor_class": None}

    def add_tokens(self, tokens: list[str]) -> None:
        # The processor's tokenizer is the one that is saved, and it may have more tokens than ours.
        self.processor.tokenizer.add_tokens(tokens, special_tokens=True)
        self.tokenizer = Tokenizer.from_str(self.processor.tokenizer.backend_tokenizer.to_str())
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()

    def save_assets(self, folder: Path) -> None:
        self.processor.save_pretrained(folder)

    def joint_prompt(self, sizes: Sequence[Size]) -> list[int]:
        instruction, size = self.instruction(len(sizes)), sizes[0]
        if size not in self._prompts:
            # The processor alone knows the tiling and the chat template, and only the size matters to it.
            turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": instruction}]}
            text = self.processor.apply_chat_template([turn], add_generation_prompt=True)
            inputs = self.processor(text=text, images=[Image.new("RGB", size)], return_tensors="pt")
            self._prompts[size] = inputs["input_ids"][0].tolist()
        tokens = list(self._prompts[size])
        if (marker := self.config.decoder.page_token) is not None:
            tokens.insert(tokens.index(self.processor.fake_image_token_id), marker)  # where the page begins
        return tokens

    def encode(self, images: Sequence[Image.Image], pages_in_prompt: int) -> Tensor:
        prepared = (self.processor.image_processor([image], return_tensors="pt") for image in images)
        features, blank = [], dict[tuple[float, ...], Tensor]()  # by colour
        for tile in (tile for page in prepared for tile in page["pixel_values"][0]):
            colour = tuple(tile[:, 0, 0].tolist())
            is_blank = bool((tile == tile[:, :1, :1]).all())
            # One tile at a time: a batch is no faster on a CPU, and takes many times the memory.
            features.append(blank[colour] if is_blank and colour in blank else self.encoder(tile[None]))
            if is_blank:
                blank[colour] = features[-1]
        return torch.cat(features)
