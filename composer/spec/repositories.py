"""How each package repository names CUDA builds and installs packages."""

from collections.abc import Mapping
from dataclasses import dataclass

from composer import shipped
from composer.spec.document import Table, read_document
from composer.spec.templates import Template


@dataclass(frozen=True)
class Repository:
    name: str
    format: str
    """The `format` of its packages."""
    cuda_patterns: tuple[tuple[str, str], ...]
    """Pairs of a package field and a regular expression that finds the CUDA version in it."""
    installer: tuple[str, ...]
    """The install command for a user who has no source of this format. Empty if there is none."""
    reinstall: tuple[str, ...]
    exact: Template
    """The argument that reinstalls exactly one installed package."""
    pin: Template
    pins_release: bool
    """Whether only a package's version can select its CUDA release."""
    beside: Template
    """Extra install arguments that keep the CUDA release fixed."""


def load_repositories() -> Mapping[str, Repository]:
    document = read_document(shipped.DATA / "repositories.toml")
    return {name: _read_repository(name, document.table(name)) for name in document}


def _read_repository(name: str, table: Table) -> Repository:
    table.only("format", "cuda", "installer", "reinstall", "exact", "pin", "pins-release", "beside")
    marks = [mark.only("name", "version", "depends", "path") for mark in table.tables("cuda")]
    return Repository(
        name=name,
        format=table.get("format", str),
        cuda_patterns=tuple((field, mark.regex(field)) for mark in marks for field in mark),
        installer=table.strings("installer"),
        reinstall=table.strings("reinstall"),
        exact=Template(table.get("exact", str, "{{ package }}"), f"{table.file}: {name}.exact"),
        pins_release=table.get("pins-release", bool, False),
        pin=Template(table.get("pin", str, "{{ package }}"), f"{table.file}: {name}.pin"),
        beside=Template(table.get("beside", str, ""), f"{table.file}: {name}.beside"),
    )
