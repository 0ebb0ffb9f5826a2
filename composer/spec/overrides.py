"""A profile's [overrides] table: individual files of the prefix, taken from elsewhere."""

from pathlib import Path

from composer.spec.document import Table


def read_overrides(table: Table) -> dict[str, Path]:
    for destination in table:
        if isinstance(table.values[destination], dict):
            hint = 'put the path in quotes, as in "lib/libcudart.so.13" = "..."'
            raise table.invalid(destination, "is a table, because TOML splits a bare key at its dots", hint)
        if {"", ".", ".."} & set(destination.split("/")):
            raise table.invalid(destination, "is not a path inside the prefix", 'write it like "bin/ptxas"')
    return {destination: table.path(destination, table.get(destination, str)) for destination in table}
