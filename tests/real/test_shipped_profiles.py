"""Each shipped profile, built from real packages and used for what it is for."""

import os
import sys
from pathlib import Path

import pytest

from tests.support import packaging
from tests.support.commands import chosen, composer, composer_json, in_prefix, listing
from tests.support.traces import headers_read, is_system_header, libraries_loaded

SONAMES = {
    12: "cudart.so.12 cublas.so.12 cufft.so.11 cusolver.so.11 cusparse.so.12 cudnn.so.9 nvrtc.so.12",
    13: "cudart.so.13 cublas.so.13 cufft.so.12 cusolver.so.12 cusparse.so.12 cudnn.so.9 nvrtc.so.13",
}


def built(name, *sources):
    composer("build", name, *(word for source in sources for word in ("--source", source)))
    return Path(f"{name}.prefix").absolute()


def assert_opens(prefix, names, source):
    """Open libraries by name, as the frameworks do."""
    sonames = [f"lib{name}" for name in names.split()]
    script = "import ctypes, sys; [ctypes.CDLL(name) for name in sys.argv[1:]]"
    _, loaded = libraries_loaded(prefix, f"{sys.executable} -c '{script}' {' '.join(sonames)}")
    assert set(sonames) <= set(map(os.path.basename, loaded))
    assert all(Path(path).resolve().is_relative_to(source.resolve()) for path in loaded)


def test_runtime_only_has_libraries_and_nothing_to_compile_with(wheels13):
    prefix = built("runtime-only", wheels13)
    assert_opens(prefix, SONAMES[13], wheels13)
    assert not [path for path in listing(prefix) if path.endswith((".h", ".a", "/nvcc", "libcudart.so"))]


@pytest.mark.parametrize(("name", "major"), [("jax", 13), ("jax", 12), ("tensorflow", 12)])
def test_a_framework_finds_what_it_opens_and_runs(name, major, wheels12, wheels13):
    source = wheels13 if major == 13 else wheels12
    prefix = built(name, *((wheels13, wheels12) if name == "tensorflow" else (source,)))
    assert_opens(prefix, f"{SONAMES[major]} nccl.so.2 cupti.so.{major} nvJitLink.so.{major}", source)
    assert f"release {major}." in in_prefix(prefix, '"$CUDA_ROOT/bin/ptxas" --version').stdout
    data = '"${XLA_FLAGS#--xla_gpu_cuda_data_dir=}"' if name == "tensorflow" else '"$CUDA_ROOT"'
    assert in_prefix(prefix, f"ls {data}/nvvm/libdevice").stdout == "libdevice.10.bc\n"


def test_torch_extension_has_the_headers_that_aten_includes(wheels13):
    prefix = built("torch-extension", wheels13)
    names = ("cuda_runtime_api.h", "cusparse.h", "cublas_v2.h", "cublasLt.h", "cusolverDn.h", "cuda_bf16.h")
    Path("x.cu").write_text("".join(f"#include <{name}>\n" for name in names))
    read = {path for path in headers_read(prefix, '"$CUDA_HOME/bin/nvcc" x.cu') if os.path.isabs(path)}
    assert set(names) <= set(map(os.path.basename, read))
    homes = (f"{prefix}/", f"{wheels13.resolve()}/")
    assert all(path.startswith(homes) or is_system_header(path) for path in read)


def test_nvshmem_rdma_lets_the_infiniband_transports_load(wheels13, ibverbs_debs):
    root = packaging.dpkg_install("root", *ibverbs_debs)
    prefix = built("nvshmem-rdma", wheels13, root)
    script = (
        'import ctypes, os; ctypes.CDLL("nvshmem_transport_ibdevx.so.3"); ctypes.CDLL("libnvshmem_host.so.3")'
    )
    _, loaded = libraries_loaded(prefix, f"{sys.executable} -c '{script}'")
    assert {
        f"{prefix}/lib/lib{name}" for name in ("mlx5.so.1", "ibverbs.so.1", "nvshmem_host.so.3")
    } <= loaded
    assert {"lib/libnvshmem_device.a", "include/infiniband/mlx5dv.h", "bin/nvcc"} <= listing(prefix)


def test_packager_has_static_archives_and_leaves_the_library_path_alone(conda129):
    prefix = built("packager", conda129)
    assert {"nvcc", "cublas", "cudnn", "nccl"} <= chosen(prefix).keys()
    assert "lib/libnvptxcompiler_static.a" in listing(prefix)
    assert "LD_LIBRARY_PATH" not in composer_json("env", prefix)["variables"]
    assert "release 12.9" in in_prefix(prefix, '"$CUDACXX" --version').stdout
