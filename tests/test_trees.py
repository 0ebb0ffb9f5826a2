"""Directories with no package database. Every layout here is a model."""

import os
import shutil
from pathlib import Path

import pytest

from composer import machine
from composer.fs.sysroot import Sysroot
from composer.sources.tree import MAX_DEPTH, walk
from tests.support import layouts, models
from tests.support.commands import (
    PROJECT,
    build,
    chosen,
    composer,
    in_prefix,
    listing,
    run,
    tool,
    write_profile,
)
from tests.support.layouts import TRIPLET, inventory, library, merged, offered, origin, toolkit, under
from tests.support.models import Link
from tests.support.traces import headers_read, is_system_header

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


def for_machine(files, number):
    """The same files, with the ELF ones marked as another machine's."""
    return {
        path: data[:18] + number.to_bytes(2, "little") + data[20:] if isinstance(data, bytes) else data
        for path, data in files.items()
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_toolkit(layout):
    prefix = build('components = ["toolkit"]', getattr(layouts, layout)(toolkit("13.1")))
    assert EXPECTED - listing(prefix) == set()
    assert not {"bin/gcc", "include/stdio.h", "LICENSE", "lib/libcuda.so"} & listing(prefix)
    assert not (prefix / "lib/libcublas.so").read_bytes().endswith(b"stub")
    assert (prefix / "version.txt").read_text() == "CUDA Version 13.1.50\n"
    run(prefix / "bin/nvcc")  # Nix's wrapper, and the HPC SDK's launcher, would fail


@pytest.mark.parametrize("layout", ["runfile", "redist", "hpc_sdk", "nix"])
def test_the_real_compiler_works_from_a_layout(layout, wheels13):
    prefix = build('components = ["nvcc"]', getattr(layouts, layout)(layouts.real_toolkit(wheels13)))
    shutil.copy(PROJECT / "docs/examples/hello.cu", "x.cu")
    in_prefix(prefix, "nvcc x.cu -o x")
    read = {path for path in headers_read(prefix, "nvcc x.cu") if not is_system_header(path)} - {"x.cu"}
    assert f"{prefix}/include/cuda_runtime.h" in read
    assert all(path.startswith(f"{prefix}/include/") for path in read)


def test_two_releases_of_the_redist_archives_stay_apart():
    old = toolkit("12.9")
    # Before CUDA 13, one archive held all of the compiler.
    old["cuda_nvcc"] = "12.9.50", merged(old, "cuda_nvcc", "libnvvm", "cuda_crt")
    del old["libnvvm"], old["cuda_crt"]
    layouts.redist(old)
    source = layouts.redist(toolkit("13.1"))
    for name in ("ptxas", "nvvm", "crt", "cccl"):
        assert offered(source, name) == [("13.1.50", 13, "static"), ("12.9.50", 12, "static")]
        assert {len(candidate.packages) for candidate in inventory(source).candidates(name)} == {1}


def test_one_redist_archive_gives_even_the_files_that_no_glob_names():
    files = layouts.cudnn("9.10.2") | {"include/new_in_this_release.h": ""}
    (archive,) = layouts.redist({"cudnn": ("9.10.2.21_cuda12", files)}).iterdir()
    (candidate,) = inventory(archive).candidates("cudnn")
    assert (candidate.version_text, candidate.cuda) == ("9.10.2.21", (12,))
    assert "include/new_in_this_release.h" in {member.place for member in candidate.all_files}


def test_an_archive_that_no_recipe_names_is_read_as_a_plain_tree():
    source = layouts.redist({"bundle": ("1.2", layouts.nccl("2.27.7", "12.9"))})
    assert offered(source, "nccl") == [("2.27.7", 12, "dev")]


def test_one_nix_output_brings_the_others_of_its_build_only():
    layouts.nix(toolkit("12.9"))
    store = layouts.nix(toolkit("13.1"))
    output = store / layouts.store_name("cuda12.9-libcublas-12.9.1.4-lib")
    Path("result").symlink_to(output)
    assert offered("result", "cublas") == [("12.9.1.4", 12, "dev")]
    assert offered("result", "cudart") == []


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


def test_an_hpc_sdk_with_only_an_unversioned_nccl():
    sdk = layouts.hpc_sdk(toolkit("12.9"))
    models.tree(sdk / "comm_libs/nccl", layouts.nccl("2.18.5", "11.8"))
    assert offered(sdk, "nccl") == [("2.18.5", 11, "dev")]


def test_julia_runtime_and_compiler_artifacts():
    parts = toolkit("12.9")
    flat = {path: data for path, data in merged(parts).items() if Path(path).parent.name == "lib"}
    models.tree(f"artifacts/{'a' * 40}", {path: data for path, data in flat.items() if ".so" in path})
    compiler = {"bin/ptxas": merged(parts)["bin/ptxas"], "share/libdevice/libdevice.10.bc": ""}
    models.tree(f"artifacts/{'b' * 40}", compiler)
    assert offered("artifacts", "cupti") == [("12.9", 12, "runtime")]
    assert offered("artifacts", "nvvm") == [("12.9", 12, "runtime")]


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


def test_an_older_tensorrt_tells_its_cuda_by_the_cublas_that_it_is_linked_with():
    plugin = models.library("libnvinfer_plugin.so.8", needs=(models.library("libcublas.so.12"),))
    source = models.tree("trt", library("nvinfer", "8.6.1") | {"lib/libnvinfer_plugin.so.8": plugin})
    assert offered(source, "tensorrt") == [("8.6.1", 12, "runtime")]


@pytest.mark.parametrize(
    ("component", "soname", "major"),
    [("cudart", "libcudart.so.12", 12), ("cudart", "libcudart.so.11.0", 11), ("cupti", "libcupti.so.13", 13)],
)
def test_a_library_copied_by_itself_still_tells_its_cuda(component, soname, major):
    source = models.tree("copied", {f"lib/{soname}": models.library(soname)})
    assert [cuda for _, cuda, _ in offered(source, component)] == [major]


def test_the_profilers_in_a_runfile_do_not_lend_it_their_libraries():
    inside = {"ncu": "#!/bin/sh\n", "host/nvtx/include/nvtx3/nvToolsExt.h": ""}
    source = models.tree(layouts.runfile(toolkit("12.9")), under("nsight-compute-2025.2.1", inside))
    assert offered(source, "nsight-compute") == [("2025.2.1", "static")]
    assert inventory(source).candidates("nvtx") == []


def test_jetson_and_sbsa_targets_are_not_mixed(monkeypatch):
    files = {}
    for target, release in (("sbsa-linux", "12.8"), ("aarch64-linux", "12.6")):
        files |= layouts.in_targets(for_machine(merged(toolkit(release), "cuda_cudart"), 183), target)
    source = models.tree("cuda", files)
    arm = machine.Machine(
        "aarch64", "EM_AARCH64", "arm64", "aarch64-linux-gnu", ("sbsa-linux", "aarch64-linux")
    )
    monkeypatch.setattr(machine, "host", lambda: arm)
    targets = {
        candidate.version_text: {
            member.real.split("/targets/")[1].split("/")[0] for member in candidate.all_files
        }
        for candidate in inventory(source).candidates("cudart")
    }
    assert targets == {"12.8.50": {"sbsa-linux"}, "12.6.50": {"aarch64-linux"}}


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


def test_headers_for_cross_compiling_are_left_out():
    native = layouts.cudnn("9.8.0", f"lib/{TRIPLET}", f"include/{TRIPLET}")
    source = models.tree(
        "usr", native | layouts.cudnn("9.1.0", "lib/arm-linux-gnueabi", "include/arm-linux-gnueabi")
    )
    assert offered(source, "cudnn") == [("9.8.0", "dev")]


def test_a_component_of_unknown_version_matches_only_a_star():
    source = models.tree("x", {"lib/libnccl.so.2": models.library("libnccl.so.2")})
    text = 'outputs = ["runtime"]\n[components]\nnccl = "{}"'
    assert chosen(build(text.format("*"), source))["nccl"]["version"] is None
    assert "unknown" in composer("build", write_profile(text.format("2"), source), status=1).stderr


def test_a_version_is_never_got_by_running_a_program():
    source = models.tree("cuda", {"bin/ptxas": f"#!/bin/sh\ntouch {Path('ran').absolute()}\n"})
    assert offered(source, "ptxas") == [("(unknown version)", "static")]
    assert not Path("ran").exists()


def test_loops_of_links_end_and_hide_nothing():
    loops = {"include/include": ".", "include/up": "..", "include/root": "/", "include/self": "self"}
    loops |= {"include/a/b": "../b", "include/b/a": "../a", "include/alias": "cub"}
    files = {path: Link(target) for path, target in loops.items()} | {"include/cub/cub.cuh": ""}
    found = [file.path for file in walk(Sysroot(models.tree("x", files)), {"include": MAX_DEPTH})]
    assert found == ["include/alias/cub.cuh", "include/cub/cub.cuh"]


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
