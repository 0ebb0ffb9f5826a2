"""Compile a half-precision kernel with CuPy's own options and headers, up to where it needs a GPU."""

import sys
from unittest import mock

import cupy

SOURCE = """
#include <cupy/carray.cuh>
#include <cuda_fp16.h>
extern "C" __global__ void twice(__half *x) { x[threadIdx.x] = __hadd(x[0], x[0]); }
"""


class CompiledError(Exception):
    """Raised in place of loading the code."""


def load(code):
    assert code.startswith(b"\x7fELF")
    raise CompiledError


compiler = cupy.cuda.compiler
compiler._get_arch = lambda: "80"
compiler._get_arch_for_options_for_nvrtc = lambda arch=None: ("-arch=sm_80", "cubin")
compiler.function = mock.Mock(**{"Module.return_value.load": load})
with mock.patch.dict("os.environ", CUPY_CACHE_IN_MEMORY="1"):
    try:
        cupy._core.core.compile_with_cache(SOURCE)
    except CompiledError:
        sys.stdout.write("compiled\n")
