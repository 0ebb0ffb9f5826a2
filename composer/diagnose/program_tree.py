"""A process's libraries as a tree, for text and JSON output."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from composer.elf.process import LoadedFile, Process


@dataclass(frozen=True)
class LibraryNode:
    name: str
    path: str | None
    rule: str | None
    dlopen: bool
    hides: list[str]
    needs: list[LibraryNode]


@dataclass(frozen=True)
class LibraryTree:
    path: str
    interpreter: str | None
    needs: list[LibraryNode]


def build_tree(process: Process, site: str = "") -> LibraryTree:
    """Build the library tree of a process. Paths under `site`, an unpacked wheel, are made relative to it."""

    def display_path(path: str) -> str:
        return path.removeprefix(f"{site}/") if site else path

    def branches(file: LoadedFile) -> list[LibraryNode]:
        return [
            LibraryNode(
                name=need.name,
                path=display_path(need.found.path) if need.found else None,
                rule=need.rule if need.found else None,
                dlopen=need.is_dlopen,
                hides=[display_path(path) for path in need.hides],
                needs=branches(need.found) if need.found and need.found.cause is need else [],
            )
            for need in file.needs
        ]

    main = process.main
    return LibraryTree(display_path(main.path), main.facts.interpreter or None, branches(main))


def tree_lines(tree: LibraryTree) -> Iterator[str]:
    yield tree.path + (f" (interpreter {tree.interpreter})" if tree.interpreter else "")
    yield from _branch_lines(tree.needs, "  ")


def _branch_lines(branches: Sequence[LibraryNode], indent: str) -> Iterator[str]:
    # Each library is shown once, where it is first loaded; otherwise libc would fill half the tree.
    for branch in (branch for branch in branches if branch.rule != "loaded"):
        remarks = [
            branch.rule,
            branch.dlopen and "dlopen",
            branch.hides and f"hides {', '.join(branch.hides)}",
        ]
        details = "; ".join(str(remark) for remark in remarks if remark)
        yield f"{indent}{branch.name} => {branch.path or 'not found'}" + (f" ({details})" if details else "")
        yield from _branch_lines(branch.needs, indent + "  ")
