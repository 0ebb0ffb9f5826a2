"""Real clangd must take CUDA's headers from the prefix, and find no fault in correct code."""

import json
import os
from pathlib import Path

import pytest

from tests.support import models
from tests.support.commands import build, run, tool
from tests.support.consumers import Trace, examples  # noqa: F401

pytestmark = pytest.mark.usefixtures("recipes_read_once", "examples")

KERNEL = """
#include <cuda/std/tuple>
#include <cuda_fp16.h>
#include <own.h>
static_assert(CUDART_VERSION / 1000 == MAJOR);
__global__ void scale(float *x) { x[threadIdx.x] = sqrtf(__half2float(__half(2.f))); __syncthreads(); }
int main() { scale<<<1, 1>>>(nullptr); return mistake; }
"""
NVCC = """nvcc -forward-unknown-to-host-compiler -ccbin g++ -gencode arch=compute_80,code=sm_80
    --generate-code=arch=compute_90,code=[sm_90] -arch sm_80 -Xcompiler -Wall,-Wextra -Xptxas -v -t 4
    --expt-relaxed-constexpr --use_fast_math -Xcudafe --diag_suppress=1 -Werror all-warnings -rdc=true
    -std=c++17 -x cu -dc -G"""


def test_the_how_to(wheels13):
    tool("clangd-19")
    os.symlink(wheels13, ".venv")
    trace = Trace.of_page("clangd")
    trace.assert_from("cuda.prefix", compiler="cuda_runtime.h nvrtc.h")  # the role of any clang*
    assert "Compile command from CDB" in trace.done.stderr


@pytest.mark.parametrize("major", [12, 13])
def test_with_nvccs_options_only_a_real_mistake_is_reported(major, request):
    prefix = build('components = ["cudart"]', request.getfixturevalue(f"wheels{major}"))
    os.symlink(prefix / "share/composer/clangd", ".clangd")
    arguments = [*NVCC.split(), f"-DMAJOR={major}", f"-isystem={Path.cwd()}/own", "kernel.cu"]
    commands = json.dumps([{"directory": str(Path.cwd()), "file": "kernel.cu", "arguments": arguments}])
    models.write_files(".", {"kernel.cu": KERNEL, "own/own.h": "", "compile_commands.json": commands})
    log = run(tool("clangd-19"), "--check=kernel.cu", "--check-lines=1", "--log=error", status=3).stderr
    assert [line.partition("] ")[2] for line in log.splitlines()] == [
        "[undeclared_var_use] Line 7: use of undeclared identifier 'mistake'"
    ]
