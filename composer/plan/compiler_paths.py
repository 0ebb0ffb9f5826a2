"""The variables that let the host's compiler and linker find the prefix with no flags.

They name directories of links, never the prefix's own include/ and lib/. A directory in these variables is
a system one: gcc and clang ignore an -I for it, so the order of a project's -I flags would change, and CMake
leaves it out of both -I and RUNPATH. A link to the whole directory would count as the same directory.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from composer.findings import Finding
from composer.inventory.matching import SHARED_LIBRARY
from composer.layout import SEARCH_LINKS
from composer.plan.entries import Entries
from composer.quoting import quote_sh
from composer.spec.facts import toolkit_facts
from composer.spec.fields import Action, Setting
from composer.spec.profile import Profile

_STUBS = "lib/stubs"
_LINKABLE = re.compile(r"lib/lib[^/]+\.(so|a)")
_NEEDS_QUOTES = re.compile(r"[^\w@%+=,./-]")


def add_compiler_paths(
    entries: Entries, profile: Profile, prefix: Path
) -> tuple[list[Setting], list[Finding]]:
    """Add the directories of links, and return the settings that name them.

    Without `compiler-paths` only what a toolkit hides from -I$CUDA_HOME/include and -L$CUDA_HOME/lib is
    given: nested include directories and stubs. Those come last, so they replace nothing that was found.
    """
    settings = [*_header_settings(entries, profile), *_rpath_settings(entries, profile, prefix)]
    wants_libraries = profile.compiler_paths and any(map(_LINKABLE.fullmatch, entries.by_path))
    # CMake parses gcc's link line as shell words. After a quote it loses the system's own directories.
    if re.search("['\"]", str(prefix)):
        message = "the linker needs -L for this prefix: a quote in LIBRARY_PATH would break CMake"
        finding = Finding("library-path-not-set", "note", message, "choose a path with no quote, with -o")
        return settings, [finding] if wants_libraries else []
    if wants_libraries:
        settings.append(_path_setting("LIBRARY_PATH", Action.PREPEND, [_link_libraries(entries)]))
    # Here CMake's omission is welcome: it keeps the stubs out of RUNPATH.
    if entries.has_directory(_STUBS):
        settings.append(_path_setting("LIBRARY_PATH", Action.APPEND, [_STUBS]))
    return settings, []


def _header_settings(entries: Entries, profile: Profile) -> list[Setting]:
    includes = filter(entries.has_directory, toolkit_facts().include_directories)
    links = [_link_headers(entries, path) for path in includes if profile.compiler_paths or path != "include"]
    if not links:
        return []
    if not profile.compiler_paths:
        return [_path_setting("CPLUS_INCLUDE_PATH", Action.APPEND, links)]
    return [_path_setting(name, Action.PREPEND, links) for name in ("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")]


def _path_setting(name: str, action: Action, directories: Iterable[str]) -> Setting:
    return Setting(name, action, tuple(f"${{prefix}}/{directory}" for directory in directories), ":")


def _link_headers(entries: Entries, directory: str) -> str:
    """Link each child of an include directory from a new directory, and return that."""
    links, start = f"{SEARCH_LINKS}/{directory.replace('/', '-')}", f"{directory}/"
    below = (path.removeprefix(start) for path in entries.by_path if path.startswith(start))
    for name in {path.partition("/")[0] for path in below}:
        entries.link(f"{links}/{name}", f"{start}{name}")
    return links


def _link_libraries(entries: Entries) -> str:
    """Link each library from a new directory, and return that.

    Versioned names are there too, since the linker follows a library's $ORIGIN to its dependencies.
    """
    for path in list(entries.by_path):
        if _LINKABLE.fullmatch(path) or SHARED_LIBRARY.fullmatch(path):
            entries.link(f"{SEARCH_LINKS}/{path}", path)
    # gcc searches DIR/../lib or DIR/../lib64 before the system's directories, and DIR itself after them.
    entries.link(f"{SEARCH_LINKS}/lib64", f"{SEARCH_LINKS}/lib")
    return f"{SEARCH_LINKS}/lib"


def _rpath_settings(entries: Entries, profile: Profile, prefix: Path) -> Iterator[Setting]:
    """Yield the settings that make a linker record the prefix's lib/."""
    if not profile.rpath or not any(map(SHARED_LIBRARY.fullmatch, entries.by_path)):
        return
    directory = str(prefix / "lib")
    # Quote only if needed, since a script that expands $LDFLAGS does not remove quotes.
    word = quote_sh(directory) if _NEEDS_QUOTES.search(directory) else directory
    # nvcc does not know -Wl, and makefiles give it LDFLAGS too. DT_RPATH, not DT_RUNPATH: only that also
    # serves a library's own dlopen, as NVRTC's of its builtins.
    flags = ("-Xlinker", f"-rpath={word}", "-Xlinker", "--disable-new-dtags")
    yield Setting("LDFLAGS", Action.APPEND, flags, " ")
    # For a rule that ignores LDFLAGS. GNU ld reads it only if it is given no -rpath.
    yield _path_setting("LD_RUN_PATH", Action.APPEND, ["lib"])


class RpathOption(NamedTuple):
    """The linker's option for the prefix's lib/, as the value of an -Xlinker."""

    plain: str
    for_nvcc: str


def rpath_option(prefix: Path) -> RpathOption:
    """Quote the option for nvcc, which splits it at commas, escapes apostrophes and gives it to a shell."""
    plain = f"-rpath={prefix / 'lib'}"
    quoted = "'".join(f'"{part}"' for part in plain.split("'"))
    return RpathOption(plain, quoted if "," in plain or _NEEDS_QUOTES.search(plain) else plain)
