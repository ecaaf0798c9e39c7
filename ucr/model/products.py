"""How a pass multiplies by its weights: through the modules, or in a way that suits inference."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers.models.unlimited_ocr.modeling_unlimited_ocr import (
    UnlimitedOcrTextExperts,
    UnlimitedOcrTextMoe,
)

from ucr_kernels import Ranges, attention, native

# Beyond so many tokens, the routed experts take PyTorch's grouped products.
IN_PLACE_TOKENS = 256
GATHERED_TOKENS = 16  # each copies its experts, which at the released shape are 41 MB


class TokenEmbedding(nn.Embedding):
    def project(self, hidden: Tensor) -> Tensor:
        """As the output head that is tied to it: [..., C] -> [..., vocab]."""
        return hidden @ self.weight.T


class Products:
    """By calling the modules, as training does. Inputs are [T, C]."""

    def linear(self, x: Tensor, *linears: nn.Module) -> Sequence[Tensor]:
        return [linear(x) for linear in linears]

    def exact(self, x: Tensor, *linears: nn.Module) -> Sequence[Tensor]:
        """As `linear`, and never in int8: the sieve's prior magnifies any rounding."""
        return self.linear(x, *linears)

    def mlp(self, mlp: Any, x: Tensor) -> Tensor:
        return mlp(x[None])[0]  # the MoE block expects a batch

    def head(self, x: Tensor, module: Any) -> Tensor:
        """`module` is the output head, or the embeddings to which it is tied."""
        return module.project(x) if isinstance(module, TokenEmbedding) else module(x)

    def encoding(self) -> AbstractContextManager[Any]:
        """The context in which a vision tower runs."""
        return nullcontext()


class Gathered(Products):
    """Inference on a GPU. Before sm_90, PyTorch's grouped products wait for the device."""

    def mlp(self, mlp: Any, x: Tensor) -> Tensor:
        if len(x) > GATHERED_TOKENS or not _is_plain_moe(mlp):
            return super().mlp(mlp, x)
        _, shares, chosen = mlp.gate(x)
        gate, up = (mlp.experts.gate_up_proj[chosen] @ x[:, None, :, None]).chunk(2, dim=2)  # [T, K, size, 1]
        routed = (mlp.experts.down_proj[chosen] @ (F.silu(gate) * up))[..., 0]
        return (routed * shares[..., None]).sum(1).to(x.dtype) + mlp.shared_experts(x)


class Packed(Products):
    """Float32 inference on a CPU. A weight is packed at its first use, and must not change afterwards.

    A module that has been replaced or hooked, as by a LoRA adapter, is called as it is.
    """

    def __init__(self, *, int8: bool = False) -> None:
        self._int8 = int8
        self._matrices: dict[Any, native.Matrix | None] = {}

    def linear(self, x: Tensor, *linears: nn.Module) -> Sequence[Tensor]:
        if not (matrix := self._matrix(linears)):
            return super().linear(x, *linears)
        return matrix(x).split_with_sizes(matrix.sizes, 1) if len(linears) > 1 else [matrix(x)]

    def exact(self, x: Tensor, *linears: nn.Module) -> Sequence[Tensor]:
        return Products.linear(self, x, *linears) if self._int8 else self.linear(x, *linears)

    def mlp(self, mlp: Any, x: Tensor) -> Tensor:
        if len(x) <= IN_PLACE_TOKENS and _is_plain_moe(mlp):
            (_, shares, chosen), experts = mlp.gate(x), mlp.experts
            routed = native.experts(x, chosen, shares, experts.gate_up_proj, experts.down_proj)
            return routed + self.mlp(mlp.shared_experts, x)
        is_dense = hasattr(mlp, "gate_proj") and _is_plain(mlp)
        if is_dense and (gated := self._matrix((mlp.gate_proj, mlp.up_proj), swiglu=True)):
            return self.linear(gated(x), mlp.down_proj)[0]
        return super().mlp(mlp, x)

    def head(self, x: Tensor, module: Any) -> Tensor:
        if _is_plain(module, nn.Linear, TokenEmbedding):
            return self._product(x, module.weight)
        return super().head(x, module)

    @contextmanager
    def encoding(self) -> Iterator[None]:
        # The towers are transformers' modules, so their calls are taken over and their code is left alone.
        with _Rerouted({F.linear: self._product, F.gelu: _gelu, F.scaled_dot_product_attention: _attention}):
            yield

    def _matrix(self, linears: tuple[Any, ...], *, swiglu: bool = False) -> native.Matrix | None:
        if linears not in self._matrices:
            is_plain = all(_is_plain(linear, nn.Linear) and linear.bias is None for linear in linears)
            self._matrices[linears] = (
                native.Matrix([x.weight for x in linears], swiglu=swiglu, int8=self._int8)
                if is_plain
                else None
            )
        return self._matrices[linears]

    def _product(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """As `F.linear`."""
        # Any other tensor is computed anew each time, so packing it would gain nothing.
        if not (isinstance(weight, nn.Parameter) and isinstance(bias, nn.Parameter | None)):
            return F.linear(input, weight, bias)
        if not (matrix := self._matrices.get((weight, bias))):
            matrix = self._matrices[weight, bias] = native.Matrix([weight], bias, int8=self._int8)
        return matrix(input.reshape(-1, matrix.depth)).view(*input.shape[:-1], matrix.outputs)


def _is_plain(module: nn.Module, *types: type) -> bool:
    is_changed = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return not is_changed and (not types or type(module) in types)


def _is_plain_moe(mlp: Any) -> bool:
    return _is_plain(mlp, UnlimitedOcrTextMoe) and _is_plain(mlp.experts, UnlimitedOcrTextExperts)


class _Rerouted(TorchFunctionMode):
    def __init__(self, routes: dict[Any, Callable[..., Tensor]]) -> None:
        self._routes = routes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._routes.get(func, func)(*args, **(kwargs or {}))


def _gelu(input: Tensor, approximate: str = "none") -> Tensor:
    return native.gelu_tanh(input) if approximate == "tanh" else F.gelu(input)


def _attention(q: Tensor, k: Tensor, v: Tensor, *more: Any, **options: Any) -> Tensor:
    """As `F.scaled_dot_product_attention`, on [views, heads, T, D]. Only the plain case is ours."""
    neutral = (None, False, 0.0)
    is_plain = all(
        not torch.is_tensor(x) and (x in (None, q.shape[-1] ** -0.5) if name == "scale" else x in neutral)
        for name, x in options.items()
    )
    if more or not (is_plain and q.ndim == 4 and q.shape == k.shape == v.shape):
        return F.scaled_dot_product_attention(q, k, v, *more, **options)
    views, _, tokens, _ = q.shape
    starts = torch.arange(views * tokens) // tokens * tokens
    ranges = Ranges(torch.stack([starts, starts + tokens], dim=1)[:, None])
    q, k, v = (x.transpose(1, 2).flatten(0, 1) for x in (q, k, v))
    return attention(q, k, v, ranges).unflatten(0, (views, tokens)).transpose(1, 2)
