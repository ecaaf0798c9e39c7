"""The Idefics3 family's encoder and model. transformers' processor cuts a page into tiles."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import Idefics3Config
from transformers.models.idefics3.modeling_idefics3 import Idefics3Connector, Idefics3VisionTransformer

from ucr.errors import InputError
from ucr.model.base import Model, Release
from ucr.model.config import ModelConfig
from ucr.model.decoder import Decoder
from ucr.model.idefics3.processor import Idefics3Processor
from ucr.model.pixels import Normalisation, PageViews, View
from ucr.model.tower_config import check_keys
from ucr.model.weights import StoredTensors, renamed
from ucr.store.files import no_room


class Idefics3Encoder(nn.Module):
    def __init__(self, vision: dict[str, Any], width: int) -> None:
        super().__init__()
        text = {"model_type": "llama", "hidden_size": width, "num_attention_heads": 1}
        config = Idefics3Config(**vision, text_config=text, attn_implementation="sdpa")
        check_keys(vision, config, "vision")
        self.vision_model = Idefics3VisionTransformer(config.vision_config)
        self.connector = Idefics3Connector(config)

    def forward(self, tiles: Tensor) -> Tensor:
        """Encode tiles [V, 3, side, side] into features [V, tokens per tile, C]."""
        # Otherwise the patches' channels would lie far apart in every layer's residual.
        tiles = tiles.to(next(self.parameters())).contiguous(memory_format=torch.channels_last)
        # The tower's own forward uploads a padding mask and then waits to inspect it. No tile is padded.
        tower, side = self.vision_model, tiles.shape[-1] // self.vision_model.patch_size
        patches = tower.embeddings(tiles, tiles.new_ones(len(tiles), side, side, dtype=torch.bool))
        return self.connector(tower.post_layernorm(tower.encoder(patches).last_hidden_state))


class Idefics3(Model, Idefics3Processor):
    unused_tensors = r"^lm_head\.weight$"  # a copy of the embeddings, where they are tied

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, folder: Path | None) -> None:
        super().__init__(config, tokenizer, folder)
        self.encoder = Idefics3Encoder(config.vision, config.decoder.hidden_size)
        try:
            # ucr's config.json has no model_type, so transformers would warn as if this were Mistral's.
            self.released_processor = transformers.Idefics3Processor.from_pretrained(
                folder, config=Idefics3Config(), trust_remote_code=False, fix_mistral_regex=False
            )
            self.normalisation = _normalisation(self.released_processor.image_processor)
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"{folder}: no usable processor ({reason}); copy the whole checkpoint") from None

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
            "attention_bias": "qkv" in decoder.biases,
            "mlp_bias": "mlp" in decoder.biases,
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
        return Release(
            config, fields | common | config.vision, self.stored_tensors(), self._processor_files()
        )

    def _processor_files(self) -> dict[str, Any]:
        """Return the processor's files in the original form, as transformers 4 cannot read version 5's."""
        processor, tokenizer = self.released_processor, self.released_processor.tokenizer
        named = {"processor_class": "Idefics3Processor"}
        special = {name: str(token) for name, token in tokenizer.special_tokens_map.items()}
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",  # the class that takes tokenizer.json as it is
            "model_max_length": self.config.decoder.context,
            "model_input_names": ["input_ids", "attention_mask"],
            "padding_side": tokenizer.padding_side,
            "clean_up_tokenization_spaces": False,
            "additional_special_tokens": [str(token) for token in tokenizer.extra_special_tokens],
        }
        images = self.image_settings() | {"image_processor_type": "Idefics3ImageProcessor"}
        return {
            "tokenizer_config.json": settings | special | named,
            "preprocessor_config.json": images | named,
            "processor_config.json": {"image_seq_len": processor.image_seq_len} | named,
        }

    def image_settings(self) -> dict[str, Any]:
        processor = self.released_processor.image_processor
        settings = json.loads(processor.to_json_string())
        # The class says whether Pillow or torchvision resizes. The saved names of classes decide nothing.
        return settings | {"image_processor_type": type(processor).__name__, "processor_class": None}

    def add_tokens(self, tokens: list[str]) -> None:
        # The processor's tokenizer is the one that is saved, and it may have more tokens than ours.
        self.released_processor.tokenizer.add_tokens(tokens, special_tokens=True)
        self.tokenizer = Tokenizer.from_str(self.released_processor.tokenizer.backend_tokenizer.to_str())
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()

    def save_assets(self, folder: Path) -> None:
        try:
            self.released_processor.save_pretrained(folder)
        except Exception as error:  # the tokenizer's library raises nothing narrower
            raise no_room(folder, error) from None

    def views_of(self, image: Image.Image, pages_in_prompt: int) -> PageViews:
        prepared = self.released_processor.image_processor(
            [image], do_rescale=False, do_normalize=False, do_pad=False, return_tensors="pt"
        )
        return PageViews(
            [View.of_tile(tile.permute(1, 2, 0).numpy()) for tile in prepared["pixel_values"][0]]
        )


def _normalisation(processor: Any) -> Normalisation:
    """Read the normalisation of transformers' image processor, whose mean and std may be scalars."""
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    white = 1 / processor.rescale_factor if processor.do_rescale else 1
    return Normalisation(np.broadcast_to(mean, 3).tolist(), np.broadcast_to(std, 3).tolist(), white)


MODEL = Idefics3
