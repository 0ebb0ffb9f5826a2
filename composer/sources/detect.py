"""Detection of a source's kind, and dispatch to its reader."""

import os
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from composer.errors import ComposerError, InvalidInput, suggest
from composer.fs import tracked
from composer.layout import is_prefix
from composer.sources.archives.source import is_mostly_archives
from composer.sources.model import Source, SourceContents
from composer.spec.fields import SourceKind
from composer.spec.profile import SourceSpec


class SourceReader(Protocol):
    def detect(self, path: Path) -> bool: ...

    def read(self, path: Path) -> SourceContents: ...


def load_reader(kind: SourceKind) -> SourceReader:
    """Import and return a kind's reader. Most builds need only a few of them."""
    module = "archives.source" if kind == SourceKind.ARCHIVES else kind
    return cast(SourceReader, import_module(f"composer.sources.{module}"))


def open_source(spec: SourceSpec) -> Source:
    """Detect the kind of a source, unless `spec` gives it, and read its packages."""
    subject = f"the source {spec.name}" + ("" if spec.name == str(spec.path) else f" ({spec.path})")
    kinds = [kind for kind in SourceKind if spec.kind in ("", kind)]
    if not kinds:
        raise InvalidInput(f"{subject} has an unknown kind, '{spec.kind}'", suggest(spec.kind, SourceKind))
    try:
        if not tracked.exists(spec.path):
            os.stat(spec.path)  # raises an OSError that gives the reason
        if is_prefix(spec.path) and SourceKind.PREFIX not in kinds:
            raise InvalidInput(
                f"{subject} is a composed prefix, not of the kind {spec.kind}", "leave out `kind`"
            )
        if spec.sites:
            from composer.sources import conda, wheels

            reader = conda.read if spec.kind == SourceKind.CONDA else wheels.read
            return Source(spec.name, SourceKind(spec.kind), spec.path, reader(spec.path, spec.sites))
        kind = next((kind for kind in kinds if load_reader(kind).detect(spec.path)), None)
        if kind == SourceKind.TREE and not spec.kind and is_mostly_archives(spec.path):
            kind = SourceKind.ARCHIVES
        if kind is None:
            hint = "give a venv, a conda environment, a system's root, a tree with lib/, or package files"
            raise InvalidInput(f"{subject} is not a source of the kind {' or '.join(kinds)}", hint)
        return Source(spec.name, kind, spec.path, load_reader(kind).read(spec.path))
    except FileNotFoundError as error:
        hint = "check the path; in a profile it is relative to the profile's directory"
        raise InvalidInput(f"cannot read {subject}: {error.filename} does not exist", hint) from error
    except OSError as error:
        message = f"cannot read {subject}: {error.filename}: {error.strerror}"
        raise ComposerError(message, "make it readable, or leave the source out") from error
