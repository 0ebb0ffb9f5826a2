"""First builds from package files, beside the tools that install those files."""

import sys
from pathlib import Path

from benchmarks.timing import Contest, Run
from tests.support import debian, models, real

_BIN = Path(sys.executable).parent
_WHEELS = (
    *("nvidia-cublas==13.1.1.3", "nvidia-nccl-cu13==2.30.7", "nvidia-cuda-runtime==13.0.96"),
    *("nvidia-cuda-nvcc==13.0.88", "nvidia-cuda-crt==13.0.88", "nvidia-nvvm==13.0.88"),
    *("nvidia-cuda-nvrtc==13.0.88", "nvidia-cuda-cccl==13.0.85", "nvidia-cuda-cupti==13.0.85"),
)
_DEB_COMPONENTS = ["nvcc", "cublas", "nvrtc", "cupti", "curand", "cufile", "nvtx", "nvml"]
_EXTRACT_EACH = 'top=$1; shift; for file; do dpkg-deb --extract "$file" "$top" || exit; done'


def on_wheel_files(work: Path) -> Contest:
    def download(directory: Path) -> None:
        real.fetch(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", directory, *_WHEELS)

    files, made = real.cached("benchmark-wheel-files", _WHEELS, download), work / "made"
    options = ["--offline", "--no-deps", "--python", sys.executable, "--cache-dir", made / "cache"]
    install = [
        _BIN / "uv",
        "pip",
        "install",
        *options,
        "--target",
        made / "site",
        *sorted(files.glob("*.whl")),
    ]
    uv = Run("uv, empty cache", install, emptied=[made])
    build = _first_build(
        "first build, wheel files", made, files, ["nvcc", "cublas", "nvrtc", "cupti", "nccl"]
    )
    return Contest([uv, build._replace(peer=uv.name, target=2)])


def on_deb_files(work: Path) -> Contest:
    files, made = real.debs("debian-cuda", *debian.PACKAGES), work / "made"
    of_cuda = [file for file in sorted(files.glob("*.deb")) if not file.name.startswith("zlib")]
    extract = ["sh", "-c", _EXTRACT_EACH, "sh", made, *of_cuda]
    dpkg = Run("`dpkg-deb`, CPU time", extract, emptied=[made], is_cpu_time=True)
    build = _first_build("first build, .deb files, CPU time", made, files, _DEB_COMPONENTS)
    return Contest([dpkg, build._replace(peer=dpkg.name, target=1.3, is_cpu_time=True)])


def _first_build(name: str, made: Path, source: Path, components: list[str]) -> Run:
    """With no cache, store, lock or prefix."""
    text = f"sources = {[str(source)]}\ncomponents = {components}\n"
    [profile] = models.write_files(made.parent, {"profile.toml": text})
    variables = {"COMPOSER_CACHE": str(made / "cache"), "COMPOSER_STORE": str(made / "store")}
    command = [_BIN / "composer", "build", profile, "-o", made / "prefix"]
    return Run(name, command, variables=variables, removed=[profile.with_suffix(".lock")], emptied=[made])
