"""Models of the layouts that cannot be installed here.

A toolkit is a dict from redist names to a version and files, placed as in a redist archive. Each
function lays one out as some installer would, so the same layout can hold stand-ins or real files.
"""

import hashlib
import os
import re
from functools import cache
from pathlib import Path

from composer import machine
from composer.inventory.inventory import Inventory
from composer.sources.detect import open_source
from composer.spec.catalogue import load_catalogue
from composer.spec.profile import SourceSpec
from tests.support import models, real
from tests.support.models import Link

TARGET = machine.host().targets[0]
TRIPLET = machine.host().triplet
PLATFORM = TARGET.removesuffix("-linux")
_SDK = f"hpc_sdk/Linux_{machine.host().name}/26.3"
catalogue = cache(load_catalogue)


def library(stem, version, directory="lib", mark=""):
    """libX.so -> libX.so.N -> libX.so.VERSION. Bytes after an ELF file's end make each build distinct."""
    soname = f"lib{stem}.so.{version.partition('.')[0]}"
    return {
        f"{directory}/lib{stem}.so.{version}": models.library(soname) + f"{version} {mark}".encode(),
        f"{directory}/{soname}": Link(f"lib{stem}.so.{version}"),
        f"{directory}/lib{stem}.so": Link(soname),
    }


def macros(names, version):
    return "".join(f"#define {name} {part}\n" for name, part in zip(names, version.split("."), strict=False))


def toolkit(release):
    major, minor = map(int, release.split("."))
    version = f"{release}.50"
    program = models.program() + f"release {release}, V{version}".encode()
    mark = f"/* {release} */\n"
    cudart = {
        **library("cudart", version),
        "include/cuda_runtime_api.h": f"#define CUDART_VERSION {major * 1000 + minor * 10}\n",
        "lib/stubs/libcuda.so": models.library("libcuda.so.1"),
        **dict.fromkeys(("include/cuda.h", "lib/libcudart_static.a", "lib/libcudadevrt.a"), mark),
    }
    cublas = {
        **library("cublas", f"{release}.1.4"),
        **library("cublasLt", f"{release}.1.4"),
        "lib/stubs/libcublas.so": models.library(f"libcublas.so.{major}") + b"stub",
        "include/cublas_v2.h": mark,
    }
    nvrtc = {**library("nvrtc", version), **library("nvrtc-builtins", version), "include/nvrtc.h": mark}
    cupti = {
        f"lib/libcupti.so.2025.{minor}.0": models.library(f"libcupti.so.{major}"),
        f"lib/libcupti.so.{major}": Link(f"libcupti.so.2025.{minor}.0"),
        "lib/libnvperf_target.so": models.library("libnvperf_target.so"),
        "include/cupti.h": mark,
    }
    thrust = f"#define THRUST_VERSION {major - 10}00100\n"
    return {
        "cuda_nvcc": (version, {"bin/nvcc": program, "bin/ptxas": program + b"p", "bin/nvcc.profile": mark}),
        "libnvvm": (version, {"nvvm/bin/cicc": program, "nvvm/libdevice/libdevice.10.bc": mark}),
        "cuda_crt": (version, {"include/crt/host_config.h": mark}),
        "cuda_cccl": (version, {"include/cub/cub.cuh": mark, "include/thrust/version.h": thrust}),
        "cuda_cudart": (version, cudart),
        "libcublas": (f"{release}.1.4", cublas),
        "cuda_nvrtc": (version, nvrtc),
        "cuda_cupti": (version, cupti),
    }


def cudnn(version, directory="lib", headers="include", suffix=""):
    parts = ("ops_infer", "cnn_infer") if version.startswith("8") else ("ops", "graph")
    files = library("cudnn", version, directory)
    for part in parts:
        files |= library(f"cudnn_{part}", version, directory)
    files |= {
        f"{headers}/cudnn{name}{suffix}.h": f"/* {version} */" for name in ("", *(f"_{p}" for p in parts))
    }
    numbers = macros(("CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"), version)
    return files | {f"{headers}/cudnn_version{suffix}.h": numbers}


def nccl(version, cuda):
    numbers = macros(("NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"), version)
    return library("nccl", version, mark=f"NCCL version {version}+cuda{cuda}") | {"include/nccl.h": numbers}


def real_toolkit(wheels13):
    """The compiler and cudart of NVIDIA's CUDA 13 wheels, whose paths are a redist archive's."""
    site = real.site_packages(wheels13)
    names = {"cuda_runtime": "cuda_cudart", "nvvm": "libnvvm"}
    parts = {}
    for wheel in ("cuda_nvcc", "nvvm", "cuda_crt", "cuda_cccl", "cuda_runtime"):
        record = next(site.glob(f"nvidia_{wheel}-*.dist-info")) / "RECORD"
        paths = re.findall(r"^nvidia/cu13/([^,]+),", record.read_text(), re.MULTILINE)
        version = record.parent.stem.rpartition("-")[2]
        parts[names.get(wheel, wheel)] = version, {path: site / "nvidia/cu13" / path for path in paths}
    return parts


def merged(parts, *names):
    return {path: data for name in names or parts for path, data in parts[name][1].items()}


def under(directory, files):
    return {f"{directory}/{path}": data for path, data in files.items()}


def in_targets(files, target=TARGET):
    """Headers and libraries in targets/, with the links that lead there."""
    moved = {re.sub(r"^(?=include/|lib/)", f"targets/{target}/", path): data for path, data in files.items()}
    return moved | {"include": Link(f"targets/{target}/include"), "lib64": Link(f"targets/{target}/lib")}


def runfile_files(parts):
    files = in_targets(merged(parts, *(name for name in parts if name != "cuda_cupti")))
    cupti = merged(parts, "cuda_cupti") if "cuda_cupti" in parts else {}
    return files | {f"extras/CUPTI/{path.replace('lib/', 'lib64/')}": data for path, data in cupti.items()}


def arch_files(parts):
    return runfile_files(parts) | {"lib": Link("lib64"), "bin/gcc": Link("/usr/bin/gcc")}


def runfile(parts, root="cuda"):
    return models.stage(root, runfile_files(parts))


def arch(parts):
    return models.stage("opt/cuda", arch_files(parts))


def gentoo(parts):
    """A root with no database that composer reads."""
    return models.stage("gentoo", under("opt/cuda", runfile_files(parts)) | {"usr/include/stdio.h": ""})


def redist(parts, root="redist", platform=PLATFORM):
    for name, (version, files) in parts.items():
        models.stage(f"{root}/{name}-linux-{platform}-{version}-archive", files | {"LICENSE": name})
    return Path(root).absolute()


def hpc_sdk(parts, root=_SDK):
    release = parts["cuda_cudart"][0].rpartition(".")[0]
    maths = [name for name in parts if name == "libcublas"]
    runfile({name: parts[name] for name in parts if name not in maths}, f"{root}/cuda/{release}")
    models.stage(f"{root}/math_libs/{release}", in_targets(merged(parts, *maths) if maths else {}))
    return models.stage(root, {"compilers/bin/nvcc": "#!/bin/sh\nexit 1\n"})


def nix(parts, root="store"):
    release = parts["cuda_cudart"][0].rpartition(".")[0]
    for name, (version, files) in parts.items():
        if "bin/nvcc" in files:
            files = files | {"bin/.nvcc-wrapped": files["bin/nvcc"], "bin/nvcc": models.program("return 9;")}
        for path, data in files.items():
            output = "" if name in ("cuda_cudart", "cuda_nvcc") else _nix_output(path)
            models.stage(f"{root}/{store_name(f'cuda{release}-{name}-{version}{output}')}", {path: data})
    return Path(root).absolute()


def _nix_output(path):
    kinds = {"include/": "-include", "lib/stubs/": "-stubs", "lib/": "-lib"}
    return next((output for start, output in kinds.items() if path.startswith(start)), "")


def store_name(name):
    return f"{hashlib.sha256(name.encode()).hexdigest()[:32]}-{name}"


def spack(parts):
    home = "spack/linux-zen3"
    files = runfile_files(parts) | {".spack/spec.json": "{}"}
    return models.stage(f"{home}/cuda-{parts['cuda_cudart'][0]}-{'q' * 32}", files).parent


def julia(parts):
    """CUDA_SDK: the redist archives merged under cuda/."""
    return models.stage(f"artifacts/{'5' * 40}/cuda", merged(parts)).parents[1]


def inventory(*paths):
    sources = [open_source(SourceSpec(Path(path).absolute(), str(path))) for path in paths]
    return Inventory(sources, catalogue())


def offered(path, component):
    """Version, CUDA major and fullest output of each candidate that has any."""
    usable = [candidate for candidate in inventory(path).candidates(component) if candidate.levels]
    return [(candidate.version_text, *candidate.cuda[:1], candidate.levels[-1].name) for candidate in usable]


def origin(prefix, place):
    """The source's file behind a place, relative to the test's directory."""
    return os.path.relpath(os.path.realpath(prefix / place, strict=True))


def for_machine(files, number):
    """The same files, with the ELF ones marked as another machine's."""
    return {
        path: data[:18] + number.to_bytes(2, "little") + data[20:] if isinstance(data, bytes) else data
        for path, data in files.items()
    }
