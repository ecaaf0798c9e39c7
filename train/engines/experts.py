"""Expert parallelism: configure DeepSpeed's AutoEP, and convert between its shards and a plain MoE block."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from train.engines.grouped import keep_offsets_in_range
from ucr.model.decoder import Decoder
from ucr.model.layers import moe_block


class Place(NamedTuple):
    """Where a weight of the plain model lives: in `parts` side by side, on each rank of `group`."""

    parts: list[nn.Parameter]
    group: dist.ProcessGroup | None = None

    def join(self, values: list[Tensor]) -> Tensor:
        """Gather this rank's values, one for each part, into one tensor that covers all experts."""
        if self.group is None:
            return values[0]
        mine = torch.cat(values, dim=1)
        whole = [torch.empty_like(mine) for _ in range(self.group.size())]
        dist.all_gather(whole, mine, self.group)
        return torch.cat(whole)

    def split(self, whole: Tensor) -> list[Tensor]:
        if self.group is None:
            return [whole]
        return list(whole.chunk(self.group.size())[self.group.rank()].chunk(len(self.parts), dim=1))


def autoep_settings(decoder: Decoder, size: int) -> dict[str, Any]:
    moe = decoder.config.moe
    assert moe
    layers = "|".join(map(str, range(moe.dense_layers, decoder.config.layers)))
    return {
        "enabled": True,
        "autoep_size": size,
        "preset_model": "deepseek_v2",  # unlike DeepSpeed's classic layer, it does not renormalise the top k
        "moe_layer_pattern": rf"model\.decoder\.layers\.({layers})\.mlp",
        "top_k": moe.experts_per_token,
    }


def correct_autoep(decoder: Decoder) -> None:
    for _, block in _sharded_blocks(decoder):
        keep_offsets_in_range(block.experts)
        # In bf16, AutoEP's gate would send about 2% of the tokens to other experts than inference does.
        block.router.gate.forward = partial(_fp32_linear, block.router.gate)


def expert_places(decoder: Decoder) -> dict[str, Place]:
    """Map the decoder's weight names to their `Place`, for the weights that AutoEP has replaced."""
    places = {}
    for index, block in _sharded_blocks(decoder):
        experts, prefix = block.experts, f"layers.{index}.mlp."
        places[prefix + "gate.weight"] = Place([block.router.gate.weight])
        places[prefix + "experts.gate_up_proj"] = Place([experts.w1, experts.w3], block.ep_group)
        places[prefix + "experts.down_proj"] = Place([experts.w2], block.ep_group)
        for name, weight in block.shared_experts.named_parameters():
            places[f"{prefix}shared_experts.{name}"] = Place([weight])
    return places


@contextmanager
def plain_blocks(decoder: Decoder) -> Iterator[None]:
    """Temporarily give every rank all the experts, so that no rank waits for another while decoding."""
    places, sharded, config = expert_places(decoder), _sharded_blocks(decoder), decoder.config
    try:
        for index, _ in sharded:
            assert config.moe
            with torch.device("meta"):
                block = moe_block(config.hidden_size, config.moe)
            found = {name: places[f"layers.{index}.mlp.{name}"] for name, _ in block.named_parameters()}
            weights = {name: place.join([x.detach() for x in place.parts]) for name, place in found.items()}
            block.load_state_dict(weights, assign=True)
            decoder.layers[index].mlp = block
        yield
    finally:
        for index, block in sharded:
            decoder.layers[index].mlp = block


def _sharded_blocks(decoder: Decoder) -> list[tuple[int, Any]]:
    return [
        (index, layer.mlp) for index, layer in enumerate(decoder.layers) if hasattr(layer.mlp, "ep_group")
    ]


def _fp32_linear(gate: nn.Linear, x: Tensor) -> Tensor:
    return F.linear(x.float(), gate.weight.float())
