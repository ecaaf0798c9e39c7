"""The Idefics3 family's prompts. They equal those of transformers' processor, which needs torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from math import ceil, isqrt
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from ucr.bounds import PositiveInt
from ucr.errors import InputError
from ucr.model.cells import Cell, tile_by_tile
from ucr.model.config import ModelConfig
from ucr.model.processor import Processor, Size
from ucr.settings import build
from ucr.store.files import read_json

IMAGE, AROUND_IMAGE, END_OF_TURN = "<image>", "<fake_token_around_image>", "<end_of_utterance>"
KEPT_PROMPTS = 256  # the most prompts cached; a server's clients may each send another instruction
LONGEST_SIDE = 4096  # pixels, whatever the settings say


@dataclass(frozen=True)
class _Edge:
    longest_edge: PositiveInt


@dataclass(frozen=True)
class Splitting:
    """The released processor's settings that decide how many tokens a page takes."""

    do_resize: bool = True
    size: _Edge = field(default=_Edge(4 * 364))  # the size of the page
    do_image_splitting: bool = True
    max_image_size: _Edge = field(default=_Edge(364))  # the size of a tile
    image_seq_len: PositiveInt = 169  # the tokens in a tile

    def grid(self, size: Size) -> tuple[int, int]:
        """Return the columns and rows of tiles, or (0, 0) for a page that is not split."""
        width, height = size
        if self.do_resize:
            width, height = _scaled(width, height, self.size.longest_edge, multiple=2)
        if self.do_resize and max(width, height) > LONGEST_SIDE:
            width, height = _scaled(width, height, LONGEST_SIDE)
        tile = self.max_image_size.longest_edge
        width, height = _scaled(width, height, ceil(max(width, height) / tile) * tile, multiple=tile)
        is_split = self.do_image_splitting and max(width, height) > tile
        return (ceil(width / tile), ceil(height / tile)) if is_split else (0, 0)


class Idefics3Processor(Processor):
    model_types = ("idefics3",)

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, folder: Path | None) -> None:
        super().__init__(config, tokenizer, folder)
        assert folder, "no preset is of this family"
        settings = _optional(folder / "processor_config.json")
        images = settings.get("image_processor") or _optional(folder / "preprocessor_config.json")
        template = settings.get("chat_template") or _optional(folder / "chat_template.json").get(
            "chat_template"
        )
        if (path := folder / "chat_template.jinja").exists():
            template = path.read_text(encoding="utf-8", errors="replace")
        if not (isinstance(images, dict) and images and template):
            raise InputError(f"{folder}: no usable processor or chat template; copy the whole checkpoint")
        chosen = {
            x.name: (images | settings)[x.name] for x in fields(Splitting) if x.name in images | settings
        }
        self._splitting, self._template = build(Splitting, chosen, f"{folder}: the processor"), template
        self._prompts: dict[tuple[tuple[int, int], str], list[int]] = {}

    @staticmethod
    def translate_config(released: dict[str, Any]) -> dict[str, Any]:
        text = released["text_config"]
        rope = text.get("rope_parameters") or text
        if text["model_type"] != "llama" or text.get("rope_scaling") or rope.get("factor"):
            raise InputError("text_config is not supported; only a Llama with unscaled rotary positions is")
        heads = text["num_attention_heads"]
        biases = ["qkv", "o"] if text.get("attention_bias") else []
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
                "biases": [*biases, "mlp"] if text.get("mlp_bias") else biases,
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

    def image_tokens(self, size: Size, pages_in_prompt: int) -> int:
        columns, rows = self._splitting.grid(size)
        return (columns * rows + 1) * self._splitting.image_seq_len

    def image_cells(self, size: Size, pages_in_prompt: int) -> list[Cell]:
        side = isqrt(self._splitting.image_seq_len)
        return tile_by_tile("tiles", *self._splitting.grid(size), side) + tile_by_tile(
            "global view", 1, 1, side
        )

    def shown_scale(self, size: Size, pages_in_prompt: int) -> float:
        return max(*self._splitting.grid(size), 1) * self._splitting.max_image_size.longest_edge / max(size)

    def add_tokens(self, tokens: list[str]) -> None:
        # transformers' processor adds these when it is loaded, so ours must come after them.
        super().add_tokens([AROUND_IMAGE, IMAGE, END_OF_TURN, *tokens])

    def joint_prompt(self, sizes: Sequence[Size]) -> list[int]:
        key = self._splitting.grid(sizes[0]), self.instruction(len(sizes))
        if (known := self._prompts.get(key)) is None:
            known = self.tokenizer.encode(self._prompt_text(*key)).ids
            if len(self._prompts) < KEPT_PROMPTS:
                self._prompts[key] = known
        tokens = list(known)
        if (marker := self.config.decoder.page_token) is not None:
            tokens.insert(tokens.index(self.tokenize(AROUND_IMAGE)[0]), marker)  # where the page begins
        return tokens

    def _prompt_text(self, grid: tuple[int, int], instruction: str) -> str:
        """Render the chat template with the tiles row by row, each after its tag, and then the whole page."""
        (columns, rows), tile = grid, IMAGE * self._splitting.image_seq_len
        lines = [
            "".join(f"{AROUND_IMAGE}<row_{row}_col_{column}>{tile}" for column in range(1, columns + 1))
            for row in range(1, rows + 1)
        ]
        whole = f"{AROUND_IMAGE}<global-img>{tile}{AROUND_IMAGE}"
        page = "\n".join([*lines, "", whole]) if lines else whole
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": instruction}]}
        bos, eos = map(self.tokenizer.id_to_token, (self.config.bos_token, self.config.eos_token))
        try:
            sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
            template = sandbox.from_string(self._template)
            text = template.render(messages=[turn], add_generation_prompt=True, bos_token=bos, eos_token=eos)
        except TemplateError as error:
            raise InputError(f"the model's chat template fails ({error}); restore it") from None
        return text.replace(IMAGE, page, 1)


def _optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _scaled(width: int, height: int, longest: int, multiple: int = 1) -> Size:
    """Scale a size so that its longer side is `longest`.

    The shorter side is rounded down to a pixel, and then up to a multiple of `multiple`.
    """
    ratio = width / height
    shorter = int(longest / ratio) if width >= height else int(longest * ratio)
    shorter = max(ceil(shorter / multiple) * multiple, 1)
    return (longest, shorter) if width >= height else (shorter, longest)


PROCESSOR = Idefics3Processor
