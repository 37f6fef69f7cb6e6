"""Compiles each variant of each Triton kernel to machine code, which needs no GPU."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from joinfit.graph.ops import cuda

TYPES = {"offsets": "*i64", "members": "*i32", "pairs": "*i32", "rows": "*i32"}
TYPES |= {"count": "i32", "rate": "fp32"}

for kernel, absent in [
    (cuda._sum_rows, []),
    (cuda._sum_rows, ["weights"]),
    (cuda._pair_terms, []),
    (cuda._apply_rows, []),
    (cuda._apply_rows, ["squares"]),
]:
    constants = {"DIM": 100, "WIDTH": 128, "TILE": 16} | dict.fromkeys(absent)
    signature = {
        name: "constexpr" if name in constants else TYPES.get(name, "*fp32")
        for name in kernel.arg_names
    }
    compiled = triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32))
    print("cubin" if compiled.asm["cubin"] else "nothing")
