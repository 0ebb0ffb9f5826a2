"""Simulate loading each library and program of a prefix in the prefix's own environment."""

import os
import posixpath
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from composer.diagnose.check.subject import CheckedPrefix
from composer.diagnose.program_kinds import unwrap
from composer.elf.facts import read_elf
from composer.elf.loader import Loader
from composer.elf.process import LoadedFile, Process
from composer.plan.loading import is_executable_path
from composer.resolve.places import SHARED_LIBRARY


class LoadedBinary(NamedTuple):
    path: str
    """The path in the prefix. For a program, that of its wrapper."""
    process: Process
    has_own_loader: bool


def load_binaries(subject: CheckedPrefix) -> Iterator[LoadedBinary]:
    """Simulate loading each binary of the prefix. The caller's LD_LIBRARY_PATH is left for `doctor`."""
    loader = cache(lambda library_path: Loader(library_path=library_path))
    for path, entry in subject.plan.entries.items():
        file, library_path, has_own_loader = str(subject.prefix / path), str(subject.prefix / "lib"), False
        if entry.wraps:
            file, environ, has_own_loader = unwrap(subject.prefix, posixpath.basename(path), entry, {})
            library_path = environ["LD_LIBRARY_PATH"]
        elif not entry.is_sourced or not (SHARED_LIBRARY.fullmatch(path) or _is_helper_program(path)):
            continue
        if read_elf(file):
            yield LoadedBinary(
                path, loader(library_path).load(file, partial(_entry_opens, subject)), has_own_loader
            )


def entry_of(subject: CheckedPrefix, file: LoadedFile) -> str | None:
    """Return the path of the prefix entry through which a file was found, if any."""
    directory, name = os.path.split(file.path)
    path = os.path.relpath(os.path.join(os.path.realpath(directory), name), subject.prefix)
    return path if path in subject.plan.entries else None


def _is_helper_program(path: str) -> bool:
    """Return True for a program outside bin/, such as nvvm/bin/cicc. Those in bin/ have wrappers."""
    return is_executable_path(path) and not path.startswith("bin/")


def _entry_opens(subject: CheckedPrefix, file: LoadedFile) -> list[str]:
    path = entry_of(subject, file)
    return subject.plan.entries[path].opens.split() if path else []
