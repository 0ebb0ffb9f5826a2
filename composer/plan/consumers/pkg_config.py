"""A .pc file for each library. Wheels have none, and other packages' files point into the source."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from composer.elf.facts import read_elf
from composer.plan.entries import Entries, is_header
from composer.plan.model import Entry
from composer.plan.rendering import render
from composer.resolve.resolution import Choice, Resolution
from composer.spec.level import Output
from composer.spec.versions import dotted

_LINKABLE = re.compile(r"lib/(?P<stub>stubs/)?lib(?P<name>[\w.+-]+)\.so", re.ASCII)


def add_pc_files(entries: Entries, resolution: Resolution, prefix: Path) -> None:
    includes = [path for path in ("include", "include/cccl") if entries.has_directory(path)]
    release = dotted(resolution.cuda[:2]) if len(resolution.cuda) > 1 else ""
    linkable = [
        (found, entry) for path, entry in entries.by_path.items() if (found := _LINKABLE.fullmatch(path))
    ]
    for choice in resolution.choices.values():
        candidate = choice.candidate
        for library, is_stub in list(_linkable_libraries(linkable, entries, choice)):
            for name, version in _pc_names(library, choice, release).items():
                text = render(
                    "library.pc",
                    prefix=quote_pc(prefix),
                    name=name,
                    description=quote_pc_text(candidate.recipe.summary or candidate.name),
                    version=version,
                    library=library,
                    is_stub=is_stub,
                    includes=includes if candidate.recipe.cuda else includes[:1],
                )
                entries.add_if_absent(f"lib/pkgconfig/{name}.pc", Entry("text", text, candidate.name))


def quote_pc(text: object) -> str:
    """Quote a value that ends up in Cflags or Libs, which are split like shell words."""
    return re.sub(r"""([ \t\\'"#])""", r"\\\1", str(text))


def quote_pc_text(text: str) -> str:
    return " ".join(text.split()).rstrip("\\").replace("#", "\\#").replace("${", "$ {")


def _linkable_libraries(
    linkable: Iterable[tuple[re.Match[str], Entry]], entries: Entries, choice: Choice
) -> Iterator[tuple[str, bool]]:
    """Yield the `-l` name of each of a component's libraries, and whether it is only a stub."""
    if choice.level < Output.dev:
        return
    # Plugins are not for linking, and a bundled library, such as libstdc++, is not the component's.
    plugins = [output.plugins for output in choice.outputs]
    libraries = (file for file in choice.files if not is_header(file.place))
    own = {file.real for file in libraries if not any(file.place in globs for globs in plugins)}
    for found, entry in linkable:
        if entry.component != choice.candidate.name or (
            found["stub"] and found[0].replace("/stubs", "") in entries
        ):
            continue
        if entry.kind == "data" or (entry.value in own and not _is_library_alias(entry.value, found["name"])):
            yield found["name"], bool(found["stub"])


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
