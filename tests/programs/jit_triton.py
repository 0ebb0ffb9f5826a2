"""Compile a kernel for an old and a new GPU, since Triton (3.0 or later) has a ptxas for each."""

import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

VERSION = tuple(map(int, triton.__version__.split(".")[:2]))
# The key of Triton's cache is a hash of its own library, which is hundreds of megabytes.
triton.compiler.compiler.triton_key = triton.runtime.cache.triton_key = lambda: triton.__version__


@triton.jit
def fill(pointer):
    tl.store(pointer + tl.arange(0, 32), 1.0)


for capability in (80, 100 if VERSION >= (3, 3) else 90):
    source = triton.compiler.ASTSource(fill, {"pointer" if VERSION >= (3, 2) else 0: "*fp32"})
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32))
    assert kernel.asm["cubin"].startswith(b"\x7fELF")
# Before 3.2, Triton's disassembler cannot be imported.
sys.stdout.write(kernel.asm["sass" if VERSION >= (3, 2) else "ptx"])
