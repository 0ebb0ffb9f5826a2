"""The frameworks and GPU architectures that a prefix targets."""

import re
from typing import NamedTuple

from composer.spec.document import Table
from composer.spec.names import normalize_name
from composer.spec.versions import Constraint


class FrameworkSpec(NamedTuple):
    name: str
    versions: Constraint
    text: str
    cuda: int | None = None
    """The CUDA major that it names, as in jax[cuda12] or torch==2.6.0+cu124."""


class Architecture(NamedTuple):
    number: int
    """90 for sm_90."""
    suffix: str = ""

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"


def read_frameworks(table: Table) -> tuple[FrameworkSpec, ...]:
    specs = []
    for written in table.strings("frameworks"):
        text = re.sub(
            r"^[\w-]+",
            lambda name: normalize_name(name[0]),
            table.check_length("frameworks", written).strip(),
        )
        # Accept what pip shows: a local version, as in 2.6.0+cu124, and extras, as in jax[cuda12].
        match = re.fullmatch(r"([A-Za-z][A-Za-z_-]*)(?:\[.*\])?\s*([^+]*)(?:\+\w+)?", text)
        try:
            if not match or (versions := Constraint.parse(match[2] or "*")).is_empty:
                raise ValueError(text)
        except ValueError:
            hint = 'write a name and a release, such as "tensorflow==2.15"'
            raise table.invalid("frameworks", f"has '{written}', which is not a requirement", hint) from None
        build = re.search(r"[\[,+]\s*cu(?:da)?([1-9][0-9])", text.lower())
        specs.append(FrameworkSpec(match[1], versions, text, int(build[1]) if build else None))
    return tuple(specs)


def read_architectures(table: Table) -> tuple[Architecture, ...]:
    architectures = set()
    for item in table.items("architectures"):
        match = re.fullmatch(r"(?:sm-?|compute-?)?([1-9][0-9]?)\.?([0-9])([af]?)", normalize_name(str(item)))
        if not match or int(match[1]) < 2:
            hint = 'name each GPU as "sm_90", "90" or "9.0"'
            raise table.invalid("architectures", f"has '{item}', which is not a GPU architecture", hint)
        architectures.add(Architecture(int(match[1] + match[2]), match[3]))
    return tuple(sorted(architectures))
