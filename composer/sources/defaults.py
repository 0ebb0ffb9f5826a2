"""The default sources, for a profile that names none."""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from composer.layout import is_prefix
from composer.spec.profile import SourceSpec
from composer.versions import parse_version

SITE_GLOBS = ("lib*/python*/site-packages", "lib*/python*/dist-packages", "local/lib/python*/dist-packages")
_TOOLKIT_GLOBS = ("usr/local/cuda", "usr/local/cuda-*", "opt/cuda", "opt/cuda-*")
_HPC_SDK = "/opt/nvidia/hpc_sdk"


def active_environment(environ: Mapping[str, str]) -> str:
    """Return the path of the active venv, else of the active conda environment, else ""."""
    return environ.get("VIRTUAL_ENV") or environ.get("CONDA_PREFIX", "")


def default_sources() -> Iterator[SourceSpec]:
    """Yield the default sources in order of preference."""
    yield from _from_environ("VIRTUAL_ENV", "CONDA_PREFIX")
    # A distro's own Python has /usr for its prefix, which must not be read as a tree.
    is_conda = os.path.isdir(os.path.join(sys.prefix, "conda-meta"))
    yield _source_spec(sys.prefix, "conda" if is_conda else "wheels")
    yield from (spec for spec in _from_environ("CUDA_HOME", "CUDA_PATH") if not is_prefix(spec.path))
    yield SourceSpec(Path("/"), "system")
    for glob in _TOOLKIT_GLOBS:
        newest_first = sorted(
            Path("/").glob(glob), key=lambda path: parse_version(path.name[5:]), reverse=True
        )
        yield from (_source_spec(str(path)) for path in newest_first)
    if os.path.isdir(_HPC_SDK):
        yield _source_spec(_HPC_SDK)


def _from_environ(*variables: str) -> Iterator[SourceSpec]:
    return (_source_spec(os.environ[name]) for name in variables if os.environ.get(name))


def _source_spec(path: str, kind: str = "") -> SourceSpec:
    absolute = Path(os.path.abspath(path))
    is_in_cwd = absolute.parent == Path.cwd()
    return SourceSpec(absolute, absolute.name if is_in_cwd else str(absolute), kind)
