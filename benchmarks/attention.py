"""Measure attention's time and peak memory in training, against SDPA and FlexAttention, on a CPU or CUDA.

The sequence is one sample: a prompt of pages, then an equal share of text for each. In every repeat, ucr
builds the token layout from the token ids, plans, and runs the router. The baselines build their masks, and
are given the router's choice for free. Outputs and gradients must agree before anything is timed.

  sdpa   a dense mask, as trainers use it; forward and backward
  flex   compiled FlexAttention with a compiled mask builder; on a CPU it has no backward
  flash  causal flash SDPA, on CUDA in 16 bits; it reads every earlier key, so it is a yardstick only
"""

import argparse
import math
import os
import resource
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.timing import hardware_name, median_seconds, peak_bytes
from ucr.attention.config import AttentionConfig
from ucr.attention.gate import block_starts, page_gate
from ucr.attention.keys import Route, RowKeys
from ucr.attention.layout import Layout, PageTracker
from ucr.attention.positions import Page2d
from ucr.attention.ranges import key_ranges
from ucr.attention.rotary import Rotary
from ucr.attention.shards import Shards
from ucr.attention.sieve import Router
from ucr.store.files import write_json
from ucr_kernels import Selection, resolve_backend

TEXT, IMAGE, MARKER = range(3)  # token ids
BASE_PAGE = 273  # image tokens
RULES, PEERS = ("full", "swa", "rswa", "srswa"), ("sdpa", "flex", "flash")
FORWARD, BOTH = "forward", "forward+backward"
TOLERANCE = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 3e-2}  # of the largest magnitude
LOGIT_BYTES = 2**30  # what SDPA's math path takes at once on a CPU, unless one head has more

Layer = Callable[[], list[Tensor]]  # the output, then the gradients if there are any


def sample(tokens: int, pages: int, image_tokens: int) -> tuple[list[int], list[int]]:
    """Return the token ids of a prompt and of its output, `tokens` in all."""
    prompt = [TEXT, *[MARKER, *[IMAGE] * image_tokens] * pages, TEXT]
    edges = [page * (tokens - len(prompt)) // pages for page in range(pages + 1)]
    return prompt, [token for a, b in pairwise(edges) for token in [MARKER, *[TEXT] * (b - a - 1)]]


def lay_out(prompt: list[int], output: list[int]) -> Layout:
    return PageTracker(prompt, IMAGE, MARKER).extend(prompt + output)


def pairs_read(bounds: Tensor, selection: Selection | None) -> int:
    """Count the pairs of a query and a key that the rule reads."""
    pairs = bounds.diff().clamp(min=0).sum()
    if selection is not None:
        first, size = selection.starts[selection.index][:, :, None], selection.block_size
        in_ranges = (first + size).minimum(bounds[:, None, :, 1]) - first.maximum(bounds[:, None, :, 0])
        pairs += (size - in_ranges.clamp(min=0).sum(-1))[selection.index >= 0].sum()
    return int(pairs)


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, fullgraph=True)


@dataclass
class Work:
    """One sequence under one rule.

    Each implementation's method builds what all layers share, and returns a function that runs one layer.
    """

    config: AttentionConfig
    args: argparse.Namespace
    tokens: int

    def __post_init__(self) -> None:
        args, dtype, self.device = self.args, getattr(torch, self.args.dtype), torch.device(self.args.device)
        torch.manual_seed(0)
        self.ids = sample(self.tokens, args.pages, args.image_tokens)
        shape = self.tokens, args.heads, args.head_size
        *self.qkv, self.grad = (torch.randn(shape, dtype=dtype, device=self.device) for _ in range(4))
        # The baselines get the memory order that suits them, outside the timing.
        *self.by_head, self.grad_by_head = (x.transpose(0, 1).contiguous() for x in (*self.qkv, self.grad))
        for x in (*self.qkv, *self.by_head):
            x.requires_grad_()
        layout = lay_out(*self.ids).to(self.device)
        self.bounds, self.router, self.selection = key_ranges(self.config, layout), None, None
        if self.config.visibility.selects:
            self.hidden = torch.randn_like(self.grad).flatten(1).requires_grad_()
            self.router = router = Router(self.hidden.shape[1], self.config, 0).to(self.device, dtype)
            gate = page_gate(self.config, layout, block_starts(self.config, layout))
            queries, keys = router(self.hidden, self._rotary(layout))
            in_block = torch.arange(self.config.block_size, device=self.device)
            self.routed = router.select(
                queries, router.summarise(keys[gate.starts[:, None] + in_block]), gate
            )
            self.selection = replace(self.routed, bias=self.routed.bias.detach().requires_grad_())

    def ours(self) -> Layer:
        layout = lay_out(*self.ids).to(self.device)
        keys = RowKeys(self.config, layout, Shards.of(self.tokens, None), self.args.backend)
        rotary, router = self.router and self._rotary(layout), self.router

        def layer() -> list[Tensor]:
            route = Route(router, *router(self.hidden, rotary)) if router else None
            leaves = [*self.qkv, self.hidden, *router.parameters()] if router else self.qkv
            q, k, v = self.qkv
            out, *gradients = with_gradients(keys.attend(0, q, k, v, route), leaves, self.grad)
            return [x.transpose(0, 1) for x in (out, *gradients[:3])] + gradients[3:4]

        return layer

    def sdpa(self) -> Layer:
        index = torch.arange(self.tokens, dtype=torch.int32, device=self.device)
        in_ranges = self._rule()(index, index, index[:, None], index)
        if self.selection is None:
            return partial(self._peer, partial(F.scaled_dot_product_attention, attn_mask=in_ranges))

        def layer() -> list[Tensor]:
            biases = self._biases().to(self.grad.dtype).repeat_interleave(self.config.block_size, dim=1)
            mask = biases[:, : self.tokens].masked_fill(in_ranges, 0)
            del biases
            if self.device.type == "cpu":
                return self._sdpa_by_heads(mask)
            return self._peer(partial(F.scaled_dot_product_attention, attn_mask=mask))

        return layer

    def _sdpa_by_heads(self, mask: Tensor) -> list[Tensor]:
        """Run SDPA a few heads at a time.

        On a CPU, the bias gradient forces the path that keeps its logits, and those of all heads would not
        fit.
        """
        assert self.selection
        shared, parts = mask.detach().requires_grad_(), []
        heads = max(1, LOGIT_BYTES // (4 * mask.numel()))
        for *qkv, grad in zip(*(x.split(heads) for x in (*self.by_head, self.grad_by_head)), strict=True):
            qkv = [x.detach().requires_grad_() for x in qkv]
            q, k, v = (x[None] for x in qkv)
            out = F.scaled_dot_product_attention(q, k, v, shared)[0]
            out.backward(grad)
            parts.append([out.detach(), *(x.grad for x in qkv)])
        d_bias = torch.autograd.grad(mask, self.selection.bias, shared.grad)
        return [*map(torch.cat, zip(*parts, strict=True)), *d_bias]

    def flex(self) -> Layer:
        in_ranges, size = self._rule(), self.config.block_size

        def attend(visible: Callable[..., Tensor], score: Callable[..., Tensor] | None = None) -> Layer:
            mask = compiled(create_block_mask)(visible, None, None, self.tokens, self.tokens, self.device)
            return partial(self._peer, partial(compiled(flex_attention), score_mod=score, block_mask=mask))

        if self.selection is None:
            return attend(in_ranges)

        def layer() -> list[Tensor]:
            table = self._biases()
            chosen = table.detach() > -math.inf
            return attend(
                lambda b, h, query, key: in_ranges(b, h, query, key) | chosen[query, key // size],
                lambda x, b, h, query, key: x.where(
                    in_ranges(b, h, query, key), x + table[query, key // size]
                ),
            )()

        return layer

    def flash(self) -> Layer:
        def layer() -> list[Tensor]:
            with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
                q, k, v = (x[None] for x in self.by_head)
                out = F.scaled_dot_product_attention(q, k, v, is_causal=True)[0]
                return with_gradients(out, self.by_head, self.grad_by_head)

        return layer

    def error(self, ours: list[Tensor], theirs: list[Tensor]) -> float:
        """Return the largest relative difference between our outputs and gradients and a baseline's.

        The baseline's gradient of the bias is first propagated through the router, as ours has been.
        """
        if len(theirs) > 4:
            theirs[4:] = torch.autograd.grad(self.routed.bias, self.hidden, theirs[4], retain_graph=True)
        errors = [
            (a - b).abs().max().float() / b.abs().max().clamp(min=1)
            for a, b in zip(ours, theirs, strict=True)
        ]
        return torch.stack(errors).max().item()

    def _rule(self) -> Callable[..., Tensor]:
        """Return a mask function for the rule's ranges. For one sample it is a formula, which is fastest."""
        rule, window, prompt = self.config.rule, self.config.window, len(self.ids[0])
        if rule == "full":
            return lambda batch, head, query, key: key <= query
        if rule == "rswa":
            return lambda batch, head, query, key: (key <= query) & ((key > query - window) | (key < prompt))
        return lambda batch, head, query, key: (key <= query) & (key > query - window)

    def _biases(self) -> Tensor:
        """Return the biases [queries, blocks], -inf where not selected. One sample's blocks are aligned."""
        assert self.selection
        index, bias, spare = self.selection.index, self.selection.bias, len(self.selection.starts) + 1
        table = bias.new_full((self.tokens, spare + 1), -math.inf)
        return table.scatter(1, index.where(index >= 0, spare), bias)

    def _peer(self, attend: Callable[..., Tensor]) -> list[Tensor]:
        qkv = [x[None] if torch.is_grad_enabled() else x.detach()[None] for x in self.by_head]
        leaves = [*self.by_head, self.selection.bias] if self.selection else self.by_head
        return with_gradients(attend(*qkv)[0], leaves, self.grad_by_head)

    def _rotary(self, layout: Layout) -> Rotary:
        return Rotary.of(layout, Page2d(), self.config.router_dim, 10_000.0, self.grad.dtype)


def with_gradients(out: Tensor, leaves: list[Tensor], grad: Tensor) -> list[Tensor]:
    return [out.detach(), *(torch.autograd.grad(out, leaves, grad) if torch.is_grad_enabled() else ())]


def takes_part(peer: str, passes: str, args: argparse.Namespace) -> bool:
    on_cuda = torch.device(args.device).type == "cuda"
    if peer == "flash":
        return on_cuda and args.dtype != "float32"
    return passes == BOTH if peer == "sdpa" else on_cuda or passes == FORWARD


def compare(work: Work, passes: str) -> Iterator[dict[str, Any]]:
    """Yield our row of the table, then each baseline's. `ratio` is its time divided by ours."""
    args, rule = work.args, work.config.rule
    # Two matmuls forward and five backward, each of two operations for each pair and channel.
    flops = (4 if passes == FORWARD else 14) * pairs_read(work.bounds, work.selection)
    flops *= args.heads * args.head_size * args.layers

    def step(side: str) -> list[Tensor]:
        with torch.set_grad_enabled(passes == BOTH):
            layer = getattr(work, side)()
            for _ in range(args.layers - 1):
                layer()
            return layer()

    expected, our_seconds = step("ours"), math.nan
    for side in ("ours", *(peer for peer in args.peers if takes_part(peer, passes, args))):
        row: dict[str, Any] = {"tokens": work.tokens, "rule": rule, "passes": passes, "side": side}
        row |= dict.fromkeys(["ms", "ratio", "peak_mib", "gflops", "error"])
        try:
            results = step(side)  # also the warm-up
            if side != "ours" and (side != "flash" or rule == "full"):
                row["error"] = work.error(expected, results)
                if not row["error"] <= TOLERANCE[args.dtype]:
                    raise SystemExit(f"{rule}, {passes}: {side} differs from ours by {row['error']:.1e}")
            del results
            seconds = median_seconds(partial(step, side), args.repeats, work.device)
            peak = peak_bytes(partial(step, side), work.device)
        except RuntimeError as error:
            is_memory = isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)
            if side == "ours" or not (is_memory or isinstance(error, torch._dynamo.exc.TorchDynamoException)):
                raise
            reason = f"does not compile: {str(error).strip().splitlines()[0]}"
            yield row | {"status": "out of memory" if is_memory else reason}
            continue
        if side == "ours":
            our_seconds, row["gflops"] = seconds, flops / seconds / 1e9
        yield row | {
            "ms": 1e3 * seconds,
            "ratio": seconds / our_seconds,
            "peak_mib": peak / 2**20,
            "status": "ok",
        }


def line(row: dict[str, Any]) -> str:
    formats = {"ms": ".1f", "ratio": ".2f", "peak_mib": ".0f", "gflops": ".1f", "error": ".1e"}
    cells = "".join(
        f"{'' if row[name] is None else format(row[name], spec):>10}" for name, spec in formats.items()
    )
    label = "{tokens:>7} {rule:6} {passes:17}{side:6}".format(**row)
    return label + (cells.rstrip() if row["status"] == "ok" else f"  {row['status']}")


def arguments() -> argparse.Namespace:
    class Help(argparse.ArgumentDefaultsHelpFormatter, argparse.RawDescriptionHelpFormatter): ...

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=Help)
    parser.add_argument("--tokens", nargs="+", type=int, default=[16_384], help="lengths of the row")
    parser.add_argument("--rules", nargs="+", choices=RULES, default=["rswa", "srswa"], help="rules to time")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="whom to compare with")
    parser.add_argument(
        "--passes", nargs="+", choices=(BOTH, FORWARD), default=[BOTH, FORWARD], help="to time"
    )
    parser.add_argument(
        "--device", default="cuda" if torch.cuda.is_available() else "cpu", help="cpu or cuda"
    )
    parser.add_argument("--dtype", choices=TOLERANCE, default="float32", help="of q, k and v")
    parser.add_argument("--backend", default="auto", help="ours: auto, tiled or triton")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the rows here")
    for name, default, meaning in [
        ("pages", 8, "pages in the prompt"),
        ("image-tokens", BASE_PAGE, "of a page; a tiled A4 page has 1513"),
        ("layers", 1, "layers that share one layout or mask"),
        ("heads", 10, "attention heads"),
        ("head-size", 128, "channels of a head"),
        ("window", 128, "keys in the sliding window"),
        ("block-size", 32, "keys in a block"),
        ("top-k", 12, "blocks that a query selects"),
        ("repeats", 5, "timed runs, after one warm-up"),
    ]:
        parser.add_argument(f"--{name}", type=int, default=default, help=meaning)
    args = parser.parse_args()
    if small := [name for name, x in vars(args).items() if isinstance(x, int) and x < 1]:
        parser.error(f"--{small[0].replace('_', '-')} must be positive")
    if min(args.tokens) < (least := 2 + args.pages * (args.image_tokens + 2)):
        parser.error(f"{args.pages} pages need --tokens {least} or more; raise that, or lower --pages")
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device; use --device cpu")
    try:
        args.backend = resolve_backend(args.backend, torch.device(args.device))
    except ValueError as error:
        parser.error(str(error))
    return args


def refuse_to_overcommit() -> None:
    """Cap this process's memory. Linux would overcommit to a baseline, and then silently kill it."""
    most = int(0.9 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (most, hard))


def main() -> None:
    args, rows = arguments(), []
    if args.device == "cpu" and sys.platform == "linux":
        refuse_to_overcommit()
    setting = {"hardware": hardware_name(args.device)}
    setting |= {
        name: getattr(args, name) for name in ("backend", "dtype", "heads", "head_size", "pages", "layers")
    }
    print("; ".join(f"{name.replace('_', ' ')}: {value}" for name, value in setting.items()))
    columns = "".join(f"{name:>10}" for name in ("ms", "x ours", "peak MiB", "GFLOP/s", "error"))
    print(f"{'tokens':>7} {'rule':6} {'passes':17}{'side':6}{columns}")
    for rule in args.rules:
        config = AttentionConfig(rule=rule, window=args.window, block_size=args.block_size, top_k=args.top_k)
        for tokens in args.tokens:
            torch.compiler.reset()  # or PyTorch stops compiling after a few shapes
            work = Work(config, args, tokens)
            for row in (row for passes in args.passes for row in compare(work, passes)):
                print(line(row), flush=True)
                rows.append(row | setting)
                if args.json:  # after each row, since a peer that takes all memory may end the process
                    write_json(args.json, rows)


if __name__ == "__main__":
    main()
