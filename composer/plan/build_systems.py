"""Files that make CMake, Meson and pkg-config use the prefix, and only the prefix."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from composer.elf.reader import read_elf
from composer.findings import Finding
from composer.layout import APPLICATIONS
from composer.plan.entries import Entries, is_header, render
from composer.plan.host_compiler import Drivers
from composer.prefix.model import Entry, EntryKind, EnvChange
from composer.quoting import quote_cmake
from composer.resolve.problem import Choice, Resolution
from composer.spec.facts import toolkit_facts
from composer.spec.fields import Output
from composer.versions import dotted

_CMAKE_TOOLCHAIN = "share/composer/toolchain.cmake"
_ENV_TOOLCHAIN = "share/composer/environment.cmake"
_MESON_NATIVE_FILE = "share/composer/meson.ini"
_MESON_QUOTES = re.compile(r"('{1,2}[^'\\])")
_LINKABLE = re.compile(r"lib/(?P<stub>stubs/)?lib(?P<name>[\w.+-]+)\.so", re.ASCII)


def add_toolchain_files(entries: Entries, resolution: Resolution, prefix: Path, drivers: Drivers) -> None:
    program = toolkit_facts().compiler.program
    values = {
        "quote": quote_cmake,
        "prefix": prefix,
        "compiler": program,
        "has_compiler": program in entries,
        "is_cuda_root": is_cuda_root(resolution),
        "architectures": [str(gpu).removeprefix("sm_") for gpu in resolution.profile.architectures],
    }
    entries.add_text(_CMAKE_TOOLCHAIN, render("toolchain.cmake", rpath=True, drivers=drivers, **values))
    if _lacks_only_compiler(resolution):
        # With no compilers: it is used with CC and CXX, which a command may set otherwise.
        entries.add_text(_ENV_TOOLCHAIN, render("toolchain.cmake", rpath=False, drivers=Drivers(), **values))


def cmake_changes(resolution: Resolution, prefix: Path) -> tuple[EnvChange, ...]:
    """Return the CMAKE_TOOLCHAIN_FILE setting that a CUDA root without nvcc needs.

    Regardless of the environment, CMake 3.25's FindCUDAToolkit takes its headers from any nvcc it finds. Only
    a CMake variable stops that, and only a toolchain file can set one from outside.
    """
    name = "CMAKE_TOOLCHAIN_FILE"
    set_by_profile = any(setting.name == name for setting in resolution.profile.settings)
    if set_by_profile or not _lacks_only_compiler(resolution):
        return ()
    return (EnvChange(name, str(prefix / _ENV_TOOLCHAIN)),)


def is_cuda_root(resolution: Resolution) -> bool:
    """Return True if cudart's dev output is chosen. With only add-ons (mlx5), the project picks a toolkit."""
    return resolution.runtime is not None and resolution.runtime.level >= Output.dev


def _lacks_only_compiler(resolution: Resolution) -> bool:
    return is_cuda_root(resolution) and resolution.compiler is None


def add_meson_native_file(entries: Entries, prefix: Path, drivers: Drivers) -> list[Finding]:
    if re.search(r"'''|'\\", str(prefix)) or not str(prefix).isprintable():
        message = f"there is no {_MESON_NATIVE_FILE}: Meson's machine files cannot express {str(prefix)!r}"
        return [Finding("meson-file-not-made", "note", message, "source env.sh before running Meson")]
    program = toolkit_facts().compiler.program
    nvcc = prefix / program if program in entries else None
    binaries = {"c": drivers.c, "cpp": drivers.cxx, "cuda": nvcc, "nvcc": nvcc}
    named = {name: path for name, path in binaries.items() if path}
    text = render("meson.ini", quote=_quote_meson, prefix=prefix, binaries=named)
    entries.add_text(_MESON_NATIVE_FILE, text)
    return []


def _quote_meson(text: object) -> str:
    """Quote a value for a machine file, which has no escapes: a quote must be in a '''string''', not last."""
    parts = filter(None, _MESON_QUOTES.split(str(text)))
    return " + ".join(f"'''{part}'''" if "'" in part else f"'{part}'" for part in parts)


def add_pc_files(entries: Entries, resolution: Resolution, prefix: Path) -> None:
    includes = list(filter(entries.has_directory, toolkit_facts().include_directories))
    release = dotted(resolution.cuda[:2]) if len(resolution.cuda) > 1 else ""
    linkable = list(filter(None, map(_LINKABLE.fullmatch, entries.by_path)))
    for choice in resolution.choices.values():
        candidate = choice.candidate
        for library, is_stub in list(_linkable_libraries(linkable, entries, choice)):
            for name, version in _pc_names(library, choice, release).items():
                text = render(
                    "library.pc",
                    prefix=quote_pc(prefix),
                    name=name,
                    description=_quote_pc_text(candidate.recipe.summary or candidate.name),
                    version=version,
                    library=library,
                    is_stub=is_stub,
                    includes=[path for path in includes if candidate.recipe.cuda or path == "include"],
                )
                entries.add_if_absent(f"lib/pkgconfig/{name}.pc", Entry(EntryKind.TEXT, text, candidate.name))


def quote_pc(text: object) -> str:
    """Quote a value that ends up in Cflags or Libs, which are split like shell words."""
    return re.sub(r"""([ \t\\'"#])""", r"\\\1", str(text))


def _quote_pc_text(text: str) -> str:
    return " ".join(text.split()).rstrip("\\").replace("#", "\\#").replace("${", "$ {")


def _linkable_libraries(
    linkable: Iterable[re.Match[str]], entries: Entries, choice: Choice
) -> Iterator[tuple[str, bool]]:
    """Yield the `-l` name of each of a component's libraries, and whether it is only a stub."""
    if choice.level < Output.dev:
        return
    # Plugins are not for linking, and a bundled library, such as libstdc++, is not the component's.
    plugins = [output.plugins for output in choice.outputs]
    named = (file for file in choice.files if not (file.is_unnamed or file.place.startswith(APPLICATIONS)))
    libraries = (file for file in named if not is_header(file.place))
    own = {file.real for file in libraries if not any(file.place in globs for globs in plugins)}
    for found in linkable:
        entry, name, is_stub = entries.by_path[found[0]], found["name"], bool(found["stub"])
        if entry.component != choice.candidate.name or (is_stub and f"lib/lib{name}.so" in entries):
            continue
        if entry.kind == EntryKind.DATA or (entry.value in own and not _is_library_alias(entry.value, name)):
            yield name, is_stub


def _is_library_alias(real: str, name: str) -> bool:
    """Return True if `name` is an alias of another library, as libmlx5-rdmav34.so is of libmlx5.so.1."""
    facts = read_elf(real)
    return bool(facts and facts.soname and not facts.soname.startswith(f"lib{name}"))


def _pc_names(library: str, choice: Choice, release: str) -> dict[str, str]:
    """Return the pkg-config names that projects look up, each with the version that they expect."""
    version = dotted(choice.candidate.version) or "0"
    if not choice.candidate.recipe.cuda:
        return dict.fromkeys((library, f"lib{library}"), version)
    # NVIDIA has nvjitlink-12.9 beside nvToolsExt-11.8, and gives them the toolkit's version.
    spellings = (library, library.lower())
    versioned = {f"{spelling}-{release}": release for spelling in spellings if release}
    return dict.fromkeys(spellings, version) | versioned
