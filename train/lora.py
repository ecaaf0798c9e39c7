"""LoRA: peft's low-rank factors in the decoder, and separate embedding rows for tokens that a run adds."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from train.config import LoraConfig
from ucr.errors import InputError
from ucr.model.base import Model
from ucr.model.decoder import Decoder
from ucr.model.new_rows import NewRows

ADAPTER = "default"  # peft's name for a module's only adapter


def add_lora(model: Model, config: LoraConfig, tokens: Sequence[str]) -> None:
    try:
        import peft
    except ImportError:
        raise InputError("lora.rank needs peft; install ucr's extra `train`") from None
    mlps = r"|mlp(\.shared_experts)?\.(gate|up|down)" if config.mlp else ""
    lora = peft.LoraConfig(
        r=config.rank,
        lora_alpha=config.alpha,
        target_modules=rf".*\.(self_attn\.[qkvo]{mlps})_proj",
        target_parameters=["experts.gate_up_proj", "experts.down_proj"] if config.experts else None,
    )
    peft.inject_adapter_in_model(lora, model.decoder.layers)
    if tokens and config.new_tokens == "rows":
        model.decoder.new_rows = NewRows(model.tokenize("".join(tokens)), *_vocabulary(model.decoder))


def merge_lora(model: Model) -> dict[str, tuple[Tensor, Tensor]]:
    """Merge the adapters into the weights and remove their wrappers.

    Return the factors A [(E,) r, in] and B [(E,) out, r] of each weight that changed, where E counts experts.
    """
    decoder, factors = model.decoder, {}
    if decoder.new_rows:
        decoder.new_rows.merge(*_vocabulary(decoder))
        decoder.new_rows = None

    def unwrap(module: Any, path: str) -> None:
        for name, child in module.named_children():
            while hasattr(child, "base_layer"):  # the experts' two matrices give two nested wrappers
                factors[f"{path}{name}.{getattr(child, 'parameter_name', 'weight')}"] = _factors(child)
                child.merge()
                child = child.base_layer
            setattr(module, name, child)
            unwrap(child, f"{path}{name}.")

    unwrap(model, "")
    return factors


def _factors(wrapper: Any) -> tuple[Tensor, Tensor]:
    a, b = wrapper.lora_A[ADAPTER].weight, wrapper.lora_B[ADAPTER].weight
    if not hasattr(wrapper, "parameter_name"):
        return a, b
    # peft stacks the experts' factors as [E * r, in] and [out, r * E].
    experts = wrapper.num_experts
    return a.unflatten(0, (experts, -1)), b.unflatten(1, (-1, experts)).permute(2, 0, 1)


def _vocabulary(decoder: Decoder) -> tuple[Tensor, Tensor | None]:
    return decoder.embed_tokens.weight, decoder.lm_head.weight if decoder.lm_head else None
