"""A composed prefix. It has components and not packages, which `inventory/prefixes.py` reads."""

from pathlib import Path

from composer.fs import tracked
from composer.layout import is_prefix
from composer.sources.model import SourceContents


def detect(path: Path) -> bool:
    return is_prefix(path)


def read(path: Path) -> SourceContents:
    private = (str(directory.relative_to(path)) for directory in tracked.glob(path, "libexec/*.libs"))
    return SourceContents((), library_directories=("lib", *private))
