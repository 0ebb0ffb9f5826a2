"""Find the CUDA libraries that the loader would use here, and problems with its search path."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from composer.diagnose.driver import split_library_path
from composer.diagnose.driver_files import is_stub
from composer.elf.facts import read_elf
from composer.elf.host import read_cache
from composer.elf.loader import Loader
from composer.elf.process import Need
from composer.findings import Finding, abbreviate_list
from composer.spec.catalogue import Catalogue


def library_names_in(directory: str) -> list[str]:
    with suppress(OSError):
        return sorted(name for name in os.listdir(directory or ".") if ".so" in name)
    return []


def visible_library_names(environ: Mapping[str, str]) -> set[str]:
    """Return the names of the libraries on LD_LIBRARY_PATH and in ld.so.cache."""
    entries = split_library_path(environ.get("LD_LIBRARY_PATH", ""))
    return {
        *read_cache(Path("/etc/ld.so.cache")),
        *(name for entry in entries for name in library_names_in(entry)),
    }


def is_cuda_library(name: str, catalogue: Catalogue) -> bool:
    recipe = catalogue.provider(name)
    return recipe is not None and recipe.cuda is not None


def resolve_cuda_libraries(loader: Loader, names: set[str], catalogue: Catalogue) -> list[Need]:
    """Return the loader's choice for each CUDA SONAME, which is the name that programs ask for."""
    needs = (loader.find(name) for name in sorted(names) if is_cuda_library(name, catalogue))
    return [need for need in needs if need.blocker or (need.found and need.found.facts.soname == need.name)]


def library_path_findings(
    environ: Mapping[str, str], needs: Sequence[Need], catalogue: Catalogue
) -> Iterator[Finding]:
    entries = split_library_path(environ.get("LD_LIBRARY_PATH", ""))
    if "" in entries:
        message = "LD_LIBRARY_PATH has an empty entry, so programs load libraries from the current directory"
        hint = "remove the stray colon; to extend it, write DIR${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        yield Finding("library-path-empty-entry", "warning", message, hint)
    for directory in dict.fromkeys(entries):
        if stubs := [
            name for name in library_names_in(directory) if _is_cuda_stub(directory, name, catalogue)
        ]:
            message = f"LD_LIBRARY_PATH has {directory or '.'}, which holds stubs: {abbreviate_list(stubs)}"
            hint = "take it off LD_LIBRARY_PATH, and pass it only to the linker, with -L"
            yield Finding("stub-on-path", "warning", f"{message}. Every call into one fails", hint)
    for need in needs:
        if need.blocker:
            message = f"{need.blocker.path} {need.blocker.reason}, so nothing that needs {need.name} starts"
            yield Finding("library-unusable", "error", message, "remove that file, or reinstall its package")
        elif need.found and need.rule != "LD_LIBRARY_PATH" and is_stub(need.found.real):
            message = f"{need.found.path} is a stub, and the loader takes it for {need.name} ({need.rule})"
            hint = "remove it, or its directory's line in /etc/ld.so.conf.d, then run ldconfig"
            yield Finding("stub-on-path", "warning", message, hint)


def _is_cuda_stub(directory: str, name: str, catalogue: Catalogue) -> bool:
    real = os.path.realpath(os.path.join(directory, name))
    is_cuda = name in catalogue.driver or any(
        is_cuda_library(spelling, catalogue) for spelling in (name, f"{name}.0")
    )
    facts = read_elf(real) if is_cuda else None
    return facts is not None and facts.is_native and is_stub(real)
