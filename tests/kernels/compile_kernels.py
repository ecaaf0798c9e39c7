"""Compile the kernels for a GPU that is not there: `compile_kernels.py CAPABILITY DTYPE HEAD_SIZE...`.

Runs the real backend with each launch replaced by a compilation, and prints a JSON line for each.
"""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from ucr_kernels import Ranges, Selection, triton_backend

POINTERS = {torch.bfloat16: "*bf16", torch.float16: "*fp16", torch.float32: "*fp32", torch.int32: "*i32"}


def compile_launch(kernel, grid, *arguments, num_warps, num_stages, **named):
    values = dict(zip(kernel.arg_names, arguments, strict=False)) | named
    signature, constants, hints = {}, {}, {}
    for parameter in kernel.params:
        name, value = parameter.name, values[parameter.name]
        if parameter.is_constexpr or value is None:
            signature[name], constants[name] = "constexpr", value
        elif torch.is_tensor(value):
            signature[name] = POINTERS[value.dtype]
            hints[(parameter.num,)] = [["tt.divisibility", 16]]  # as a real launch finds
        else:
            signature[name] = "fp32" if isinstance(value, float) else "i32"
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, hints),
        target=GPUTarget("cuda", int(sys.argv[1]), 32),
        options={"num_warps": num_warps, "num_stages": num_stages},
    )
    report = {
        "kernel": compiled.name,
        "shared": compiled.metadata.shared,
        "tensor_cores": "mma." in compiled.asm["ptx"],
    }
    print(json.dumps(report))


if __name__ == "__main__":
    triton_backend._launch = compile_launch
    blocks = Selection(torch.tensor([0]), 32, torch.zeros(64, 12, dtype=torch.long), torch.zeros(64, 12))
    for size in map(int, sys.argv[3:]):
        x = torch.zeros(64, 10, size, dtype=getattr(torch, sys.argv[2]), requires_grad=True)
        for bounds, selection in (([[0, 8], [8, 64]], None), ([[0, 64]], blocks)):
            ranges = Ranges(torch.tensor([bounds] * 64))
            triton_backend.attention(x, x, x, ranges, selection).backward(x)
