"""Reading directories that have no package database. The layouts are models."""

from pathlib import Path

import pytest

from composer import machine
from composer.fs.sysroot import Sysroot
from composer.sources.tree import MAX_DEPTH, walk
from tests.support import layouts, models
from tests.support.layouts import (
    TRIPLET,
    for_machine,
    inventory,
    library,
    merged,
    offered,
    toolkit,
    under,
)
from tests.support.models import Link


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


def test_headers_for_cross_compiling_are_left_out():
    native = layouts.cudnn("9.8.0", f"lib/{TRIPLET}", f"include/{TRIPLET}")
    source = models.tree(
        "usr", native | layouts.cudnn("9.1.0", "lib/arm-linux-gnueabi", "include/arm-linux-gnueabi")
    )
    assert offered(source, "cudnn") == [("9.8.0", "dev")]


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
