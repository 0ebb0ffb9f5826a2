"""Modelled CUDA components, small enough to install by the hundred."""

from tests.support import models

_SHOW_CALL = """
    for (int i = 0; i < argc; i++) printf("%s\\n", argv[i]);
    printf("PATH=%s\\n", getenv("PATH"));
    printf("LD_LIBRARY_PATH=%s\\n", getenv("LD_LIBRARY_PATH") ? getenv("LD_LIBRARY_PATH") : "(unset)");
    return 0;
"""
WHEEL_NAMES = {"cudart": "cuda-runtime", "nvml": "nvml-dev"}
WHEEL_NAMES |= {name: f"cuda-{name}" for name in ("nvcc", "crt", "cccl", "nvrtc", "cupti")}
COMPILER = ("nvcc", "nvvm", "crt", "cccl", "cudart")


def files(component, version, major):
    """The files of a component, by their places in a prefix. Its programs print how they were called."""
    mark = f"/* {component} {version} for CUDA {major} */\n"
    first = version.partition(".")[0]

    def libraries(*sonames):
        return {f"lib/{soname}": models.library(soname) for soname in sonames}

    def headers(*names):
        return {f"include/{name}": mark for name in names}

    tool = models.program(_SHOW_CALL)
    return {
        "nvcc": lambda: {"bin/nvcc": tool, "bin/ptxas": tool, "bin/nvcc.profile": mark},
        "nvvm": lambda: {"nvvm/bin/cicc": tool, "nvvm/libdevice/libdevice.10.bc": mark},
        "crt": lambda: headers("crt/host_config.h"),
        "cccl": lambda: headers("cub/cub.cuh", "thrust/version.h", "nv/target"),
        "cudart": lambda: {
            **libraries(f"libcudart.so.{major}"),
            **headers("cuda.h", "cuda_runtime_api.h"),
            "include/cuda_runtime.h": mark + '#include "crt/host_config.h"\n',
            **dict.fromkeys(("lib/libcudart_static.a", "lib/libcudadevrt.a"), mark),
        },
        "nvrtc": lambda: (
            libraries(f"libnvrtc.so.{major}", f"libnvrtc-builtins.so.{major}.0") | headers("nvrtc.h")
        ),
        "nvjitlink": lambda: libraries(f"libnvJitLink.so.{major}") | headers("nvJitLink.h"),
        "cublas": lambda: (
            libraries(f"libcublas.so.{major}", f"libcublasLt.so.{major}") | headers("cublas_v2.h")
        ),
        "cusparse": lambda: libraries("libcusparse.so.12") | headers("cusparse.h"),
        "cufft": lambda: libraries(f"libcufft.so.{first}") | headers("cufft.h"),
        "cupti": lambda: libraries(f"libcupti.so.{major}", "libnvperf_host.so") | headers("cupti.h"),
        "cudnn": lambda: libraries(f"libcudnn.so.{first}", f"libcudnn_ops.so.{first}") | headers("cudnn.h"),
        "nccl": lambda: libraries("libnccl.so.2") | headers("nccl.h"),
    }[component]()


def wheel_name(component, major):
    has_suffix = component in ("cudnn", "nccl") or (major < 13 and component not in ("nvvm", "crt", "nvcc"))
    return f"nvidia-{WHEEL_NAMES.get(component, component)}" + f"-cu{major}" * has_suffix


def install(site, major, *, extra=None, **versions):
    """Install components as wheels named and laid out like NVIDIA's, and return the site directory."""
    for component, version in versions.items():
        is_add_on = component in ("cudnn", "nccl")
        name = wheel_name(component, major)
        home = f"nvidia/{component}" if is_add_on or major < 13 else f"nvidia/cu{major}"
        content = files(component, version, major) | (extra or {})
        site = models.wheel(site, name, version, {f"{home}/{path}": data for path, data in content.items()})
    return site


def compiler(site, release, **versions):
    """nvcc and what it needs, all of one release. Only CUDA 13 really has nvcc in a wheel."""
    return install(site, int(release.partition(".")[0]), **dict.fromkeys(COMPILER, release) | versions)
