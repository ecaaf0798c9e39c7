"""Compile the kernels for a GPU that is not there: `compile_kernels.py CAPABILITY DTYPE HEAD_SIZE`.

Runs the real backend with each launch replaced by a compilation, and prints a JSON line for each.
"""

import io
import json
import re
import sys
from contextlib import redirect_stdout

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from ucr_kernels import Blocks, Ranges, Selection, Step, Storage, triton_backend, triton_launch, triton_step
from ucr_kernels.step import Offers, Sieve
from ucr_kernels.triton_experts import experts
from ucr_kernels.triton_grouped import grouped_linear
from ucr_kernels.triton_noise import add_gumbel_noise
from ucr_kernels.triton_norms import rms_norm, rotate
from ucr_kernels.triton_sieve import MAX_TOP_K, sieve


def specialise(kernel, values):
    """What a real launch tells the compiler about the arguments."""
    signature, constants, hints = {}, {}, {}
    for parameter in kernel.params:
        name, value = parameter.name, values[parameter.name]
        is_known = isinstance(value, int) and not parameter.do_not_specialize
        if parameter.is_constexpr or value is None or (is_known and value == 1):
            signature[name], constants[name] = "constexpr", value
            continue
        signature[name] = mangle_type(value)
        if torch.is_tensor(value) or (is_known and value % 16 == 0):
            hints[(parameter.num,)] = [["tt.divisibility", 16]]
    return ASTSource(kernel, signature, constants, hints)


def compile_launch(kernel, grid, arguments, options):
    source = specialise(kernel, dict(zip(kernel.arg_names, arguments, strict=False)) | options)
    with redirect_stdout(io.StringIO()) as log:  # of `ptxas -v`, which is silent if the result was cached
        compiled = triton.compile(
            source,
            target=GPUTarget("cuda", triton_launch.gpu(None).capability, 32),
            options={name: value for name, value in options.items() if name not in kernel.arg_names},
        )
    if not log.getvalue():
        return
    ptx = compiled.asm["ptx"]
    report = {
        "kernel": compiled.name,
        "tile": options.get("TILE"),
        "shared": compiled.metadata.shared,
        "registers": int(re.search(r"Used (\d+) registers", log.getvalue())[1]),
        "spilled": int(re.search(r"(\d+) bytes spill stores", log.getvalue())[1]),
        "tensor_cores": bool(re.search(r"\b(mma\.sync|wgmma\.mma_async)", ptx)),
        "prefetches": "cp.async" in ptx,
        "serialised": "Potential Performance Loss" in log.getvalue(),  # of asynchronous products
    }
    print(json.dumps(report), flush=True)


def rows(dtype, size, heads, ranges=2, selects=True, keys=1200):
    q, k = (
        torch.zeros(n, count, size, dtype=dtype, requires_grad=True)
        for n, count in zip((64, 2400), heads, strict=True)
    )
    bounds = keys // ranges * torch.arange(2 * ranges).view(1, ranges, 2).expand(64, -1, -1)
    blocks = Selection(torch.tensor([0]), 32, torch.zeros(64, 12, dtype=torch.long), torch.zeros(64, 12))
    triton_backend.attention(q, k, k, Ranges(bounds), blocks if selects else None).backward(q)


def short_rows(dtype, size, heads):
    if (triton_launch.gpu(None).capability, size) != (80, 128):
        return  # the small tiles take long to compile, and come nearest to spilling there
    for keys in (300, 800):
        rows(dtype, size, heads, selects=False, keys=keys)


def grouped_matmul(dtype, size, heads):
    if size != 128:  # granite-docling has no experts
        return
    x, weights = (
        torch.zeros(*shape, dtype=dtype, requires_grad=True) for shape in ((8, 1280), (2, 896, 1280))
    )
    grouped_linear(x, weights, torch.tensor([3, 8])).sum().backward()


def step(dtype, size, heads, ranges=8, selects=True, tokens=64):
    q, k = (torch.zeros(tokens, count, size, dtype=dtype) for count in heads)
    plan = Step.of([Storage([k], [k])], [0, tokens], np.arange(tokens), np.zeros((tokens, ranges, 2)))
    blocks = Blocks(torch.zeros(tokens, 12, dtype=torch.long), torch.zeros(tokens, 12), 32)
    triton_step.attention(q, k, k, plan, 0, blocks if selects else None)


def single_token(dtype, size, heads):
    if dtype.itemsize == 2:  # the small tile needs less memory, so only its registers are in question
        step(dtype, size, heads, ranges=2, selects=size == 128, tokens=1)


def routed_experts(dtype, size, heads):
    if size != 128:
        return
    gate_up, down = torch.empty(64, 2 * 896, 1280, dtype=dtype), torch.empty(64, 1280, 896, dtype=dtype)
    for tokens in (1, 128, 1024):  # each takes another tiling
        experts(torch.zeros(tokens, 1280, dtype=dtype), torch.zeros(tokens, 64), 6, gate_up, down)


def token_sieve(dtype, size, heads):
    """With the released K on one model, and the largest on the other."""
    top_k, shortlist = (12, 16) if size == 128 else (MAX_TOP_K, MAX_TOP_K)
    x, k = torch.zeros(2, size, dtype=dtype), torch.zeros(2, 1, size, dtype=dtype)
    plan = Step.of([Storage([k], [k])], [0, 2], np.arange(2), np.zeros((2, 2, 2)))
    offers = Offers(*(torch.zeros(shape, dtype=torch.long) for shape in ((1, 1, 2), (2,), (2, 2, 2))))
    sieve(x, x, Sieve(x[0], 32, 1.0, shortlist, top_k, 0.01, 1.0), plan, offers, 0)


def norms_and_rotation(dtype, size, heads):
    x, angles = torch.zeros(2, heads[0], size, dtype=dtype), torch.zeros(2, 1, size, dtype=dtype)
    rms_norm(x.flatten(1), x[0].flatten(), 1e-6)
    rotate(x, angles, angles)
    rotate(x, angles, angles, x[0], 1e-6, is_offset=size == 128)


def sampling(dtype, size, heads):
    add_gumbel_noise(torch.zeros(2, 129_280), torch.zeros(2, dtype=torch.long), torch.zeros(2))


# Each calls a backend on CPU tensors of a dtype, a head size, and so many query and KV heads.
WORKLOADS = (rows, short_rows, grouped_matmul)  # training
WORKLOADS += (step, single_token, routed_experts, token_sieve, norms_and_rotation, sampling)  # decoding


def pretend(capability):
    triton.knobs.nvidia.dump_ptxas_log = True
    triton_launch.run = compile_launch
    triton_launch.gpu = lambda device: triton_launch.Gpu(capability, 108)


if __name__ == "__main__":
    pretend(int(sys.argv[1]))
    size = int(sys.argv[3])
    triton.knobs.nvidia.disable_ptxas_opt = sys.argv[2] == "float32"  # slow, and its spills are not checked
    # The released decoders' heads: Unlimited-OCR's of 128, and granite-docling's of 64.
    for workload in WORKLOADS:
        workload(getattr(torch, sys.argv[2]), size, (10, 10) if size == 128 else (9, 3))
