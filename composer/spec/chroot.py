"""A profile's [chroot] table."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from composer.spec.document import Table


@dataclass(frozen=True)
class ChrootSpec:
    base: str = "build"
    packages: tuple[str, ...] = ()
    programs: tuple[Path, ...] = ()
    prefix: str = "/opt/cuda"


def read_chroot(table: Table, inherited: ChrootSpec) -> ChrootSpec:
    table.only("base", "packages", "programs", "prefix")
    return replace(
        inherited,
        base=table.choice("base", ("build", "minimal"), inherited.base),
        packages=inherited.packages + table.strings("packages"),
        programs=inherited.programs
        + tuple(table.path("programs", text) for text in table.strings("programs")),
        prefix=_read_chroot_prefix(table) if "prefix" in table else inherited.prefix,
    )


def _read_chroot_prefix(table: Table) -> str:
    from composer.spec.root_facts import root_facts

    text = table.get("prefix", str)
    parts = [part for part in text.split("/") if part]
    hint = 'give a directory of its own inside the root, such as "/opt/cuda"'
    if not text.startswith("/") or {".", ".."} & set(parts):
        raise table.invalid("prefix", f"is '{text}', which is not a plain absolute path", hint)
    # The loader splits paths at ':' and ';', and nvcc passes paths to a shell.
    if match := re.search(r"[:;$\n]", text):
        raise table.invalid("prefix", f"contains {match[0]!r}, which nvcc or the loader cannot handle", hint)
    if not parts or "/".join(parts) in root_facts().reserved:
        raise table.invalid("prefix", f"is '{text}', which the system itself uses", hint)
    return "/" + "/".join(parts)
