"""A script in place of nvcc, and torch in place of a CUTLASS kernel."""

import ctypes

import torch

# It logs each run, and fails as nvcc does if a kernel has 3 stages.
NVCC = r"""#!/bin/sh
eval "out=\${$#}"
echo "$out" >> "$(dirname "$0")/runs"
bad=$(awk '/^struct/ {name = $2} /stages = 3;/ {print name; exit}' "${out%.so}.cu")
[ -z "$bad" ] && exec touch "$out"
echo 'sm90.hpp(1): error: static assertion failed with "No."'
echo "  instantiation of $(grep -o -m1 'Spec_\w*' "${out%.so}.cu"), and of $bad"
exit 1
"""


def multiply(kernel, call):
    """What the kernel's source says to do with the call, but in torch."""
    types, numbers = dict(kernel.types), dict(kernel.numbers)
    dtype = torch.bfloat16 if "bfloat16" in str(types) else torch.float16

    def matrix(name, address, rows, columns):
        ld, step = getattr(call, f"ld{name}"), getattr(call, f"batch_stride_{name}")
        strides = (ld, 1) if "Row" in types[f"Layout{name.upper()}"] else (1, ld)
        last = step * (call.batch - 1) + strides[0] * (rows - 1) + strides[1] * (columns - 1)
        memory = (ctypes.c_int16 * (last + 1)).from_address(address)
        flat = torch.frombuffer(memory, dtype=dtype)
        return flat.as_strided((call.batch, rows, columns), (step, *strides))

    assert kernel.backend == "cutlass3" or "Row" in types["LayoutD"]
    a, b = matrix("a", call.a, call.m, call.k).float(), matrix("b", call.b, call.k, call.n).float()
    d = matrix("d", call.d, call.m, call.n)
    total = call.beta * matrix("d", call.c, call.m, call.n).float() if call.beta else 0
    in_place = kernel.backend == "cutlass" and not numbers["out_of_place"]
    for part in torch.arange(call.k).chunk(call.splits if in_place else 1):
        total = d.copy_(total + call.alpha * a[..., part] @ b[..., part, :])
