"""Probes: how to read a version from files without running anything."""

from dataclasses import dataclass

from composer.spec.document import Table
from composer.spec.globs import Globs

_PROBE_PATTERN_KINDS = ("name", "text", "needed", "imports")


@dataclass(frozen=True)
class Probe:
    files: Globs
    kind: str
    """`macros`, or what `pattern` is searched in: the file's `name`, `text`, `needed` or `imports`."""
    pattern: str = ""
    macros: tuple[str, ...] = ()
    divisors: tuple[int, ...] = ()
    """For one macro that packs a version: 12090 is 12.9 with divisors 1000 and 10."""


def read_probes(parent: Table, key: str) -> tuple[Probe, ...]:
    return tuple(_read_probe(table) for table in parent.tables(key))


def _read_probe(table: Table) -> Probe:
    table.only("header", "macros", "divisors", "file", *_PROBE_PATTERN_KINDS)
    if "header" in table:
        table.only("header", "macros", "divisors")
        macros, divisors = table.strings("macros"), tuple(table.items("divisors"))
        if not macros:
            raise table.invalid("macros", "is missing", "name the macros that hold the version's parts")
        if not all(type(divisor) is int and divisor > 0 for divisor in divisors):
            raise table.invalid("divisors", "must be whole numbers above 0", "write them like [1000, 10]")
        return Probe(table.globs("header", "include/"), "macros", macros=macros, divisors=divisors)
    kinds = [kind for kind in _PROBE_PATTERN_KINDS if kind in table]
    if "file" not in table or len(kinds) != 1:
        hint = f"give header and macros, or file and one of: {', '.join(_PROBE_PATTERN_KINDS)}"
        raise table.invalid("file", "is missing, or needs exactly one pattern", hint)
    return Probe(table.globs("file"), kinds[0], table.regex(kinds[0]))
