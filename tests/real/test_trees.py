"""Tree layouts around NVIDIA's real compiler."""

import shutil

import pytest

from tests.support import layouts
from tests.support.commands import (
    PROJECT,
    build,
    in_prefix,
)
from tests.support.traces import headers_read, is_system_header


@pytest.mark.parametrize("layout", ["runfile", "redist", "hpc_sdk", "nix"])
def test_the_real_compiler_works_from_a_layout(layout, wheels13):
    prefix = build('components = ["nvcc"]', getattr(layouts, layout)(layouts.real_toolkit(wheels13)))
    shutil.copy(PROJECT / "docs/examples/hello.cu", "x.cu")
    in_prefix(prefix, "nvcc x.cu -o x")
    read = {path for path in headers_read(prefix, "nvcc x.cu") if not is_system_header(path)} - {"x.cu"}
    assert f"{prefix}/include/cuda_runtime.h" in read
    assert all(path.startswith(f"{prefix}/include/") for path in read)
