"""The default sources, for a profile that names none."""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from composer.layout import is_prefix
from composer.spec.profile import SourceSpec
from composer.versions import parse_version

SITE_GLOBS = ("lib*/python*/site-packages", "lib*/python*/dist-packages", "local/lib/python*/dist-packages")


def active_environment(environ: Mapping[str, str]) -> str:
    """Return the path of the active venv, else of the active conda environment, else ""."""
    return environ.get("VIRTUAL_ENV") or environ.get("CONDA_PREFIX", "")


def default_sources() -> Iterator[SourceSpec]:
    """Yield the default sources in order of preference."""
    from composer.spec.facts import toolkit_facts  # a cached build with named sources needs no data

    facts = toolkit_facts()
    yield from _from_environ("VIRTUAL_ENV", "CONDA_PREFIX")
    # A distro's own Python has /usr for its prefix, which must not be read as a tree.
    is_conda = os.path.isdir(os.path.join(sys.prefix, "conda-meta"))
    yield _source_spec(sys.prefix, "conda" if is_conda else "wheels")
    yield from (spec for spec in _from_environ(*facts.source_variables) if not is_prefix(spec.path))
    yield SourceSpec(Path("/"), "system")
    for root in facts.roots:
        yield from map(_source_spec, toolkits_at(root))
    yield from map(_source_spec, filter(os.path.isdir, facts.other_sources))


def toolkits_at(root: str) -> list[str]:
    """Return `root` if it exists, then its versioned siblings, such as ROOT-12.9, newest first."""
    from glob import escape, glob

    siblings = sorted(glob(f"{escape(root)}-*"))
    siblings.sort(key=lambda path: parse_version(path.removeprefix(f"{root}-")), reverse=True)
    return [root] * os.path.exists(root) + siblings


def _from_environ(*variables: str) -> Iterator[SourceSpec]:
    return (_source_spec(os.environ[name]) for name in variables if os.environ.get(name))


def _source_spec(path: str, kind: str = "") -> SourceSpec:
    absolute = Path(os.path.abspath(path))
    is_in_cwd = absolute.parent == Path.cwd()
    return SourceSpec(absolute, absolute.name if is_in_cwd else str(absolute), kind)
