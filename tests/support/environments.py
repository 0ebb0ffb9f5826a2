"""Healthy environments of the real frameworks, pinned to the wheels that other tests download anyway."""

from tests.support import real
from tests.support.commands import run
from tests.support.consumers import torch_environment
from tests.support.projects import venv

_CUDA12 = ("cuda-toolkit[all]==12.9.1", "nvidia-cudnn-cu12==9.10.2.21")
_CUDA13 = (
    *("cuda-toolkit[all]==13.0.3", "nvidia-nvjitlink==13.0.88", "nvidia-cudnn-cu13==9.24.0.43"),
    *("nvidia-nccl-cu13==2.30.7", "nvidia-nvshmem-cu13==3.4.5"),
)
_REQUIREMENTS = {
    "torch12": ("torch==2.8.0", "setuptools"),
    "jax": ("jax[cuda13]==0.10.2", *_CUDA13),
    "tensorflow": (
        *("tensorflow[and-cuda]==2.22.1", *_CUDA12),
        *("nvidia-nccl-cu12==2.30.7", "nvidia-nvshmem-cu12==3.4.5"),
    ),
    "cupy": ("cupy-cuda13x[ctk]==14.2.0", "cuda-toolkit==13.0.3", "nvidia-nvjitlink==13.0.88"),
    "onnxruntime": ("onnxruntime-gpu[cuda,cudnn]==1.23.2", *_CUDA12, "nvidia-nccl-cu12==2.27.7"),
}
NAMES = ("torch13", *_REQUIREMENTS)


def healthy(name):
    """The cached venv, which no test may change."""
    return torch_environment() if name == "torch13" else real.wheels(f"healthy-{name}", *_REQUIREMENTS[name])


def copy_of(name, path=".venv"):
    """A venv that a test may install into. Its files are hard links: do not write to them."""
    site = venv(path)
    run("cp", "--archive", "--link", f"{real.site_packages(healthy(name))}/.", site)
    real.share_bytecode(path)
    return site
