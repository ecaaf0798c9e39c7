"""Forward and backward time and peak memory of the attention operator, beside SDPA with a dense mask.

The row is one sample: a prompt of base pages, then an equal share of text for each. SR-SWA selects at
random among the page gate's candidates, so no router is timed. Each side builds its own plan or mask in
every repeat, and both compute the gradient of the bias.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from ucr_kernels import Ranges, Selection, attention, resolve_backend
from ucr_kernels.reference import dense_mask

PAGE = 274  # prompt tokens of a base page, with its marker
RULES = ("full", "swa", "rswa", "srswa")
TOLERANCE = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 3e-2}  # of the largest magnitude


def rule_bounds(rule: str, args: argparse.Namespace) -> Tensor:
    end, prompt = torch.arange(args.tokens) + 1, args.pages * PAGE
    if rule == "rswa":
        edges = [0 * end, end.clamp(max=prompt), (end - args.window).clamp(min=prompt), end]
    else:
        edges = [0 * end if rule == "full" else (end - args.window).clamp(min=0), end]
    return torch.stack(edges, dim=1).view(args.tokens, -1, 2)


def random_selection(args: argparse.Namespace) -> Selection:
    t, prompt, size = torch.arange(args.tokens)[:, None], args.pages * PAGE, args.block_size
    page = torch.where(t < prompt, t // PAGE, (t - prompt) * args.pages // (args.tokens - prompt))
    starts = torch.arange(args.tokens // size) * size
    remote = starts <= t - args.window
    own = remote & (starts + size > page * PAGE) & (starts < (page + 1) * PAGE)
    candidates = torch.where(own.any(1, keepdim=True), own, remote)
    best, index = (torch.rand(candidates.shape) + 2 * candidates).topk(min(args.top_k, len(starts)))
    return Selection(
        starts, size, torch.where(best >= 2, index, -1), torch.randn(index.shape).requires_grad_()
    )


def masked_sdpa(q: Tensor, k: Tensor, v: Tensor, ranges: Ranges, selection: Selection | None) -> Tensor:
    mask = dense_mask(ranges, selection, len(k), q.dtype)
    query, key, value = (x.transpose(0, 1)[None] for x in (q, k, v))
    return F.scaled_dot_product_attention(query, key, value, mask)[0].transpose(0, 1)


def median_seconds(step: Callable[[], object], repeats: int, cuda: bool) -> float:
    def now() -> float:
        if cuda:
            torch.cuda.synchronize()
        return time.perf_counter()

    seconds = []
    for _ in range(repeats):
        start = now()
        step()
        seconds.append(now() - start)
    return statistics.median(seconds)


def peak_bytes(step: Callable[[], object], cuda: bool) -> int:
    """The most that PyTorch's allocator holds during the step, beyond what it held before."""
    if cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def compare(rule: str, args: argparse.Namespace) -> str:
    """One line of the table."""
    torch.manual_seed(0)
    with torch.device(args.device):
        q, k, v, grad = torch.randn(
            4, args.tokens, args.heads, args.head_size, dtype=getattr(torch, args.dtype)
        )
        bounds, selection = rule_bounds(rule, args), random_selection(args) if rule == "srswa" else None
    leaves = [x.requires_grad_() for x in (q, k, v)] + ([selection.bias] if selection else [])

    def step(operator: Callable[..., Tensor]) -> list[Tensor]:
        out = operator(q, k, v, Ranges(bounds), selection)
        return [out.detach(), *torch.autograd.grad(out, leaves, grad)]

    steps = [partial(step, partial(attention, backend=args.backend)), partial(step, masked_sdpa)]
    pairs = zip(*(run() for run in steps), strict=True)  # also the warm-up
    error = (
        torch.stack([(a - b).abs().max().float() / b.abs().max().clamp(min=1) for a, b in pairs]).max().item()
    )
    if not error <= TOLERANCE[args.dtype]:
        raise SystemExit(f"{rule}: outputs or gradients differ by {error:.1e}, so nothing was timed")
    ours, sdpa = (1e3 * median_seconds(run, args.repeats, q.is_cuda) for run in steps)
    our_peak, sdpa_peak = (peak_bytes(run, q.is_cuda) / 2**20 for run in steps)
    return (
        f"{rule:6}{ours:10.1f}{sdpa:10.1f}{sdpa / ours:9.2f}x{our_peak:10.1f}{sdpa_peak:10.1f}{error:10.1e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--rules", nargs="+", choices=RULES, default=["rswa", "srswa"], help="rules to time")
    parser.add_argument(
        "--device", default="cuda" if torch.cuda.is_available() else "cpu", help="cpu or cuda"
    )
    parser.add_argument("--dtype", choices=TOLERANCE, default="float32", help="of q, k and v")
    parser.add_argument("--backend", default="auto", help="auto, tiled or triton")
    for name, default, meaning in [
        ("tokens", 4096, "length of the row; SDPA's memory grows with its square"),
        ("pages", 2, f"pages in the prompt, of {PAGE} tokens each"),
        ("heads", 10, "attention heads"),
        ("head-size", 128, "channels of a head"),
        ("window", 128, "keys in the sliding window"),
        ("block-size", 32, "keys in a block"),
        ("top-k", 12, "blocks that a query selects"),
        ("repeats", 5, "timed runs, after one warm-up"),
    ]:
        parser.add_argument(f"--{name}", type=int, default=default, help=meaning)
    args = parser.parse_args()
    if args.tokens <= args.pages * PAGE:
        parser.error(f"--tokens must exceed the prompt's {args.pages * PAGE}")
    device = torch.device(args.device)
    try:
        backend = resolve_backend(args.backend, device)
    except ValueError as error:
        parser.error(str(error))

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop

    hardware = (
        torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    )
    print(
        f"{backend} on {hardware}, {args.dtype}, {args.tokens} tokens, {args.heads} heads of {args.head_size}"
    )
    columns = ("ours ms", "SDPA ms", "speed-up", "ours MiB", "SDPA MiB", "error")
    print("rule  " + "".join(f"{name:>10}" for name in columns))
    for rule in args.rules:
        print(compare(rule, args), flush=True)


if __name__ == "__main__":
    main()
