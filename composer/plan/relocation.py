"""The script that makes a prefix right at another path, and the guard that asks for it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from composer.dirs import store_directory
from composer.layout import EXPORT_PATH, GENERATIONS, MANIFEST, RELOCATE, application_directory
from composer.plan.entries import render
from composer.plan.host_compiler import HostCompiler
from composer.prefix import placeholders
from composer.prefix.compare import is_symlink
from composer.prefix.model import Entry, EntryKind, LinkMode

_STAGING = "share/composer/relocating"


class _Binary(NamedTuple):
    path: str
    directory: str
    size: int
    strings: list[tuple[int, int]]


def moved_guard(prefix: Path, path: str) -> str:
    """Return the lines that stop the shell script at `path` if its prefix was moved or copied."""
    return render("guard.sh", prefix=prefix, path=path)


def with_relocate_script(
    entries: Mapping[str, Entry], prefix: Path, mode: LinkMode, compiler: HostCompiler, *, is_for_root: bool
) -> dict[str, Entry]:
    """Return the finished entries with the script, which lists every one that names the prefix.

    The script finds the path in a text by its surroundings, and checks the result against a count made here.
    """
    texts = {path: entry.value for path, entry in entries.items() if entry.kind == EntryKind.TEXT}
    binaries = [
        _Binary(path, application_directory(entry.component), entry.size, placeholders.string_spans(entry))
        for path, entry in entries.items()
        if entry.rewrite_to
    ]
    loaders = sorted({entry.loader for entry in entries.values()} - {""})
    host_files = dict.fromkeys(loaders, "build the prefix on this machine")
    if compiler.path and not compiler.component:
        host_files[compiler.path] = "install it, or name another compiler in NVCC_CCBIN"
    linked = (entry.value for entry in entries.values() if is_symlink(entry, mode))
    store = f"{store_directory()}/"
    script = render(
        "relocate.sh",
        prefix=prefix,
        script=RELOCATE,
        manifest=MANIFEST,
        staging=_STAGING,
        generations=GENERATIONS,
        texts={path: count for path, text in texts.items() if (count := text.count(str(prefix)))},
        binaries=[binary for binary in binaries if binary.strings],
        max_length=placeholders.MAX_LENGTH,
        links_to_sources=mode == LinkMode.SYMLINK,
        links_to_store=any(target.startswith(store) for target in linked),
        is_in_root=is_for_root and str(prefix) != EXPORT_PATH,
        host_files=host_files,
    )
    return dict(sorted({**entries, RELOCATE: Entry(EntryKind.TEXT, script, executable=True)}.items()))
