"""Models of each repository's packages, installed by the real dpkg, rpm and pacman."""

import os
import re

import pytest

from tests.support import layouts, models, packaging
from tests.support.commands import build, chosen, composer, fix_of, listing, write_profile
from tests.support.layouts import TARGET, TRIPLET, cudnn, inventory, library, offered, origin, toolkit, under
from tests.support.models import Link

pytestmark = pytest.mark.slow

LIB = f"usr/lib/{TRIPLET}"
COMPILER = 'components = ["nvcc", "cublas", "cupti"]'
COMPILER_FILES = {
    *("bin/nvcc", "nvvm/bin/cicc", "nvvm/libdevice/libdevice.10.bc", "include/crt/host_config.h"),
    *("lib/libcudart_static.a", "lib/libcublas.so", "lib/libcupti.so", "lib/libnvperf_target.so"),
    *("include/cupti.h", "extras/CUPTI/include/cupti.h", "extras/CUPTI/lib64/libcupti.so"),
}


def is_dev(path):
    return "include/" in path or (path.endswith((".so", ".a")) and "nvperf" not in path)


def split(runtime, dev, version, files):
    return [
        (runtime, version, {path: data for path, data in files.items() if not is_dev(path)}),
        (dev, version, {path: data for path, data in files.items() if is_dev(path)}),
    ]


def nvidia_packages(release, dev="dev"):
    suffix = release.replace(".", "-")
    packages = []
    for name, (version, files) in toolkit(release).items():
        stem = "cuda-nvvm" if name == "libnvvm" and release < "13" else name.replace("_", "-")
        placed = {
            re.sub(r"^(?=include/|lib/)", f"targets/{TARGET}/", path): data for path, data in files.items()
        }
        placed = under(f"usr/local/cuda-{release}", placed)
        if name in ("cuda_cudart", "libcublas", "cuda_nvrtc"):
            packages += split(f"{stem}-{suffix}", f"{stem}-{dev}-{suffix}", f"{version}-1", placed)
        else:
            packages.append((f"{stem}-{suffix}", f"{version}-1", placed))
    return packages


def apt(packages, root="root"):
    return packaging.dpkg_install(root, *(models.deb(f"{root}.debs", *package) for package in packages))


def dnf(packages, **options):
    return packaging.rpm_install(
        "root", *(packaging.rpm("rpms", *package, **options) for package in packages)
    )


@pytest.fixture(scope="module")
def cuda12(tmp_path_factory):
    return layouts.runfile(toolkit("12.9"), tmp_path_factory.mktemp("cuda"))


def test_nvidias_debs_with_two_toolkits():
    root = apt(nvidia_packages("12.4") + nvidia_packages("13.1"))
    models.tree(
        root,
        {
            "etc/alternatives/cuda": Link("/usr/local/cuda-13.1"),
            "usr/local/cuda": Link("/etc/alternatives/cuda"),
        },
    )
    prefix = build(f'cuda = "12"\n{COMPILER}', root)
    assert COMPILER_FILES - listing(prefix) == set()
    homes = {origin(prefix, place).split("/")[3] for place in COMPILER_FILES - {"bin/nvcc"}}
    assert homes == {"cuda-12.4"}
    assert offered(root, "ptxas") == [("13.1.50", 13, "static"), ("12.4.50", 12, "static")]

    # Images delete what they think is not needed.
    os.unlink(root / f"usr/local/cuda-12.4/targets/{TARGET}/lib/libcudart_static.a")
    refusal = composer("build", "profile.toml", status=1)
    assert "--reinstall cuda-cudart-dev-12-4" in fix_of(refusal)


def test_the_stand_alone_cublas_is_a_candidate_beside_the_toolkits():
    files = library("cublas", "13.4.1.2", f"{LIB}/libcublas/13") | library(
        "cublasLt", "13.4.1.2", f"{LIB}/libcublas/13"
    )
    packages = [package for package in nvidia_packages("13.2") if package[0].startswith("libcublas")]
    root = apt([*packages, ("libcublas13-cuda-13", "13.4.1.2-1", files)])
    assert offered(root, "cublas") == [("13.4.1.2", 13, "runtime"), ("13.2.1.4", 13, "dev")]


def cudnn_shape(shape, root):
    """Install one of cuDNN's shapes, and return its version."""
    version = "8.9.7" if shape == "8" else "9.10.2"
    files = cudnn(version, LIB, f"usr/include/{TRIPLET}", f"_v{version[0]}")
    plain = {
        re.sub(r"_v\d\.h$", ".h", path): Link(os.path.basename(path)) for path in files if path.endswith(".h")
    }
    if shape == "distro":
        apt([("nvidia-cudnn", "9.0.0.312~cuda12+1", {"usr/sbin/update-nvidia-cudnn": "#!/bin/sh\n"})], root)
        models.tree(root, cudnn(version, LIB, f"usr/include/{TRIPLET}"))
    elif shape == "9.10":
        runtime, dev = split("libcudnn9-cuda-12", "libcudnn9-dev-cuda-12", f"{version}.21-1", files)
        headers = {path: dev[2].pop(path) for path in files if path.endswith(".h")}
        apt([runtime, dev, ("libcudnn9-headers-cuda-12", f"{version}.21-1", headers | plain)], root)
    else:
        names = (
            ("libcudnn8", "libcudnn8-dev") if shape == "8" else ("libcudnn9-cuda-12", "libcudnn9-dev-cuda-12")
        )
        listed = {path: data for path, data in files.items() if not path.endswith(".so")}
        apt(split(*names, f"{version}.21-1" + "+cuda12.2" * (shape == "8"), listed), root)
        # The alternative may well lead to some other cuDNN.
        models.tree(
            root,
            {
                "usr/include/cudnn.h": Link("/etc/alternatives/libcudnn"),
                "etc/alternatives/libcudnn": Link("/gone"),
            },
        )
    return version


def test_cudnns_four_shapes(cuda12):
    listings = {}
    for shape in ("8", "9.0", "9.10", "distro"):
        version = cudnn_shape(shape, f"root-{shape}")
        prefix = build('components = ["cudnn"]', f"root-{shape}", cuda12, prefix=f"prefix-{shape}")
        assert (prefix / "include/cudnn.h").read_text() == f"/* {version} */"
        assert origin(prefix, "lib/libcudnn.so") == f"root-{shape}/{LIB}/libcudnn.so.{version}"
        listings[shape] = listing(prefix)
    assert listings["9.0"] == listings["9.10"]
    assert listings["distro"] == {path for path in listings["9.10"] if not path.endswith("_v9.h")}


def test_add_ons_with_a_directory_for_each_cuda(cuda12):
    packages = []
    for cuda in ("12", "13"):
        home = f"{LIB}/nvshmem/{cuda}"
        files = library("nvshmem_host", "3.4.5", home) | {f"usr/include/nvshmem_{cuda}/nvshmem.h": cuda}
        files |= {f"{home}/nvshmem_bootstrap_uid.so.3": models.library("nvshmem_bootstrap_uid.so.3")}
        files |= {
            f"usr/include/nvshmem_{cuda}/host/nvshmem_api.h": "",
            f"usr/bin/nvshmem_{cuda}/nvshmem-info": "#!/bin/sh\n",
        }
        packages += split(f"libnvshmem3-cuda-{cuda}", f"libnvshmem3-dev-cuda-{cuda}", "3.4.5-1", files)
        files = library("cutensor", "2.3.1", f"{LIB}/libcutensor/{cuda}")
        files[f"usr/include/libcutensor/{cuda}/cutensor.h"] = cuda
        packages += split(f"libcutensor2-cuda-{cuda}", f"libcutensor2-dev-cuda-{cuda}", "2.3.1.0-1", files)
    prefix = build('components = ["nvshmem", "cutensor"]', apt(packages), cuda12)
    for place in ("lib/libnvshmem_host.so", "lib/nvshmem_bootstrap_uid.so.3", "lib/libcutensor.so"):
        assert "/12/" in origin(prefix, place)
    assert [(prefix / f"include/{name}.h").read_text() for name in ("nvshmem", "cutensor")] == ["12", "12"]
    assert {"include/host/nvshmem_api.h", "bin/nvshmem-info"} <= listing(prefix)


def test_a_cuda_mark_in_a_version_binds_only_the_major(cuda12):
    """JetPack 6 pairs CUDA 12.6 with a TensorRT marked +cuda12.5."""
    files = library("nvinfer", "10.3.0", LIB)
    packages = split("libnvinfer10", "libnvinfer-dev", "10.3.0.30-1+cuda12.5", files)
    packages.append(
        ("libnvinfer-headers-dev", "10.3.0.30-1+cuda12.5", {f"usr/include/{TRIPLET}/NvInfer.h": ""})
    )
    files = library("nccl", "2.25.1", LIB) | {"usr/include/nccl.h": ""}
    root = apt(packages + split("libnccl2", "libnccl-dev", "2.25.1-1+cuda12.8", files))
    found = chosen(build('cuda = "12.9"\ncomponents = ["tensorrt", "nccl"]', root, cuda12))
    assert [found[name]["version"] for name in ("tensorrt", "nccl")] == ["10.3.0.30", "2.25.1"]


def test_nvidias_rpms():
    files = library("nvshmem_host", "3.4.5", "usr/lib64/nvshmem/13") | {
        "usr/include/nvshmem_13/nvshmem.h": ""
    }
    nvshmem = split("libnvshmem3-cuda-13", "libnvshmem3-devel-cuda-13", "3.4.5-1", files)
    root = dnf(
        [package for package in nvidia_packages("13.1", "devel") if "nvrtc" not in package[0]] + nvshmem
    )
    assert COMPILER_FILES - listing(build(COMPILER, root)) == set()
    assert offered(root, "nvshmem") == [("3.4.5", 13, "dev")]
    assert "cuda-nvrtc-devel-13-1" in fix_of(
        composer("build", write_profile('components = ["nvcc", "nvrtc"]', root), status=1)
    )


def test_negativo17s_rpms():
    packages = []
    for name, (version, files) in toolkit("13.1").items():
        moves = {"nvvm/bin/": "bin/", "nvvm/libdevice/": "share/nvcc/", "lib/": "lib64/"}
        placed = {
            "usr/"
            + re.sub(
                "|".join(f"^{old}" for old in moves), lambda found, moves=moves: moves[found[0]], path
            ): data
            for path, data in files.items()
            if "stubs" not in path
        }
        stem = "cuda-cccl-devel" if name == "cuda_cccl" else name.replace("_", "-")
        if name == "cuda_cudart":
            static = "usr/lib64/libcudart_static.a"
            packages.append((f"{stem}-static", f"{version}-1.fc43", {static: placed.pop(static)}))
            packages += split(stem, f"{stem}-devel", f"{version}-1.fc43", placed)
        elif name != "cuda_nvrtc":
            packages.append((stem, f"{version}-1.fc43", placed))
    prefix = build(COMPILER, dnf(packages, preamble="Epoch: 1"))
    assert COMPILER_FILES - listing(prefix) == set()
    assert {chosen(prefix)[name]["version"] for name in ("nvcc", "cudart", "cccl")} == {"13.1.50"}


def test_archs_one_package_holds_every_component():
    cuda = packaging.pacman_package(
        ".", "cuda", "13.1.1-2", under("opt/cuda", layouts.arch_files(toolkit("13.1")))
    )
    nccl = packaging.pacman_package(".", "nccl", "2.28.9-1", under("usr", layouts.nccl("2.28.9", "13.1")))
    root = packaging.pacman_install("root", cuda, nccl)
    prefix = build(COMPILER, root)
    assert COMPILER_FILES - listing(prefix) == set()
    assert "bin/gcc" not in listing(prefix)
    assert {name: chosen(prefix)[name]["version"] for name in ("nvcc", "cublas")} == {
        "nvcc": "13.1.50",
        "cublas": "13.1.1.4",
    }
    assert offered(root, "nccl") == [("2.28.9", 13, "dev")]


def test_condas_old_toolkit_has_libdevice_in_lib():
    files = library("cudart", "11.8.89") | library("nvvm", "4.0.0") | {"lib/libdevice.10.bc": ""}
    source = models.conda_package("env", "cudatoolkit", "11.8.0", files)
    prefix = build('outputs = ["runtime"]\ncomponents = ["nvvm"]', source)
    assert origin(prefix, "nvvm/libdevice/libdevice.10.bc") == "env/lib/libdevice.10.bc"
    assert inventory(source).candidates("ptxas") == []


def test_condas_packages_for_cross_compiling_are_left_out():
    for platform, target in (("64", TARGET), ("other", "ppc64le-linux")):
        source = models.conda_package(
            "env",
            f"cuda-crt-dev_linux-{platform}",
            "13.1.80",
            {f"targets/{target}/include/crt/host_config.h": target},
        )
    assert (build('components = ["crt"]', source) / "include/crt/host_config.h").read_text() == TARGET
