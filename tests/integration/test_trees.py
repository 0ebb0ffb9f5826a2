"""Directories with no package database. Every layout here is a model."""

import os
from pathlib import Path

import pytest

from tests.support import layouts, models
from tests.support.commands import (
    build,
    chosen,
    composer,
    listing,
    run,
    tool,
    write_profile,
)
from tests.support.layouts import (
    TRIPLET,
    for_machine,
    inventory,
    library,
    merged,
    offered,
    origin,
    toolkit,
    under,
)
from tests.support.models import Link

LAYOUTS = ("runfile", "arch", "gentoo", "redist", "hpc_sdk", "nix", "spack", "julia")
EXPECTED = {
    *(
        "bin/nvcc",
        "bin/ptxas",
        "nvvm/bin/cicc",
        "nvvm/libdevice/libdevice.10.bc",
        "include/crt/host_config.h",
    ),
    *("include/cub/cub.cuh", "include/cuda.h", "lib/libcudart.so", "lib/libcudart_static.a"),
    *("lib/stubs/libcuda.so", "lib/libcublas.so.13", "lib/stubs/libcublas.so", "include/cublas_v2.h"),
    *("include/cupti.h", "lib/libcupti.so", "lib/libnvperf_target.so", "extras/CUPTI/include/cupti.h"),
    *("extras/CUPTI/lib64/libcupti.so", "extras/CUPTI/lib64/libnvperf_target.so"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_toolkit(layout):
    prefix = build('components = ["toolkit"]', getattr(layouts, layout)(toolkit("13.1")))
    assert EXPECTED - listing(prefix) == set()
    assert not {"bin/gcc", "include/stdio.h", "LICENSE", "lib/libcuda.so"} & listing(prefix)
    assert not (prefix / "lib/libcublas.so").read_bytes().endswith(b"stub")
    assert (prefix / "version.txt").read_text() == "CUDA Version 13.1.50\n"
    run(prefix / "bin/nvcc")  # Nix's wrapper, and the HPC SDK's launcher, would fail


def test_the_hpc_sdk_pairs_its_parts_by_version():
    for release, version in (("12.9", "2.26.5"), ("13.1", "2.28.9")):
        sdk = layouts.hpc_sdk(toolkit(release))
        models.tree(sdk / f"comm_libs/{release}/nccl", layouts.nccl(version, release))
    links = {"math_libs/lib64": "13.1/lib64", "comm_libs/nccl": "13.1/nccl", "../2026": "26.3"}
    models.tree(sdk, {path: Link(target) for path, target in links.items()})
    for level in (sdk.parents[1], sdk.parent, sdk, sdk / "cuda"):
        assert offered(level, "nccl") == [("2.28.9", 13, "dev"), ("2.26.5", 12, "dev")]
    assert offered(sdk / "cuda/12.9", "cublas") == [("12.9.1.4", 12, "dev")]
    prefix = build('cuda = "12"\ncomponents = ["nvcc", "cublas", "nccl"]', sdk)
    assert "/math_libs/12.9/" in origin(prefix, "lib/libcublas.so")
    assert "/comm_libs/12.9/" in origin(prefix, "lib/libnccl.so")


def test_the_tensorrt_tarball():
    numbers = layouts.macros([f"NV_TENSORRT_{part}" for part in ("MAJOR", "MINOR", "PATCH")], "10.7.0")
    resource = "libnvinfer_builder_resource.so.10.7.0"
    libraries = library("nvinfer", "10.7.0") | library("nvinfer_plugin", "10.7.0")
    libraries |= {f"lib/{resource}": models.library("do_not_link_against_it"), "lib/libprotobuf.a": ""}
    libraries |= {
        "lib/stubs/libcublas.so": models.library("libcublas.so.12"),
        "bin/trtexec": models.program(),
    }
    files = under(f"targets/{TRIPLET}", libraries | {"include": Link("../../include")})
    files |= {name: Link(f"targets/{TRIPLET}/{name}") for name in ("lib", "bin")}
    source = models.tree(
        "TensorRT-10.7.0.23", files | {"include/NvInfer.h": "", "include/NvInferVersion.h": numbers}
    )
    assert offered(source, "tensorrt") == [("10.7.0", "dev")]
    names = listing(build('components = ["tensorrt"]', source, layouts.runfile(toolkit("12.9"))))
    assert {f"lib/{resource}", "bin/trtexec", "lib/libnvinfer.so", "include/NvInfer.h"} <= names
    assert not {"lib/libprotobuf.a", "lib/do_not_link_against_it"} & names


def test_another_machines_files_are_no_candidates():
    foreign = for_machine(merged(toolkit("12.9"), "cuda_cudart"), 21)
    Path("x.o").write_bytes(foreign["lib/stubs/libcuda.so"])
    run(tool("ar"), "rcS", "libculibos.a", "x.o")
    source = models.tree("cuda", foreign | {"lib/libculibos.a": Path("libculibos.a").read_bytes()})
    refusal = composer("build", write_profile('components = ["cudart"]', source), status=1)
    assert "is for another type of machine (EM_PPC64" in refusal.stderr
    assert offered(source, "culibos") == [("12.9", 12, "dev")]  # and so not static, its only content

    archives = layouts.redist(toolkit("12.9"), platform="riscv64")
    assert inventory(archives).candidates("crt") == []
    assert "riscv64" in inventory(archives).sources[0].contents.passed_over[0][1]


def test_a_component_of_unknown_version_matches_only_a_star():
    source = models.tree("x", {"lib/libnccl.so.2": models.library("libnccl.so.2")})
    text = 'outputs = ["runtime"]\n[components]\nnccl = "{}"'
    assert chosen(build(text.format("*"), source))["nccl"]["version"] is None
    assert "unknown" in composer("build", write_profile(text.format("2"), source), status=1).stderr


def test_cudnn_under_usr_comes_without_the_systems_files():
    system = {"include/stdio.h": "", "lib/libc.so.6": models.library("libc.so.6")}
    private = layouts.cudnn("9.1.0", "lib/app/lib", "lib/app/include")
    usr = models.tree("usr", layouts.cudnn("9.8.0") | system | private)
    assert offered(usr, "cudnn") == [("9.8.0", "dev")]
    prefix = build('components = ["cudnn"]', usr, layouts.runfile(toolkit("12.9")))
    assert "include/cudnn.h" in listing(prefix)
    assert not {"include/stdio.h", "lib/libc.so.6"} & listing(prefix)
    assert not os.path.islink(prefix / "include")


def test_a_composed_prefix_beside_a_toolkit_is_not_read():
    build('components = ["cudart"]', layouts.runfile(toolkit("12.9"), "all/cuda"), prefix="all/composed")
    assert len(offered("all", "cudart")) == 1
