"""Read the files in recipes/data, with what a user's recipe directories add to them.

A schema is a NamedTuple whose field types say how to read each key. Where several files have a key,
tables merge, lists are joined with the user's items first, and a command or any other value is the user's.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar, cast, get_args, get_origin

from composer import dirs
from composer.enums import StrEnum
from composer.fs import tracked
from composer.spec.fields import OUTPUTS, Output, Probe, check_variable_name, read_probes
from composer.spec.globs import Globs
from composer.spec.table import Table, read_document
from composer.spec.templates import Template
from composer.versions import Constraint, Numbers, parse_version

Regex = Annotated[str, "regex"]
"""A regular expression with at least one group."""
PlainPath = Annotated[str, "plain path"]
"""A relative path that cannot leave its directory."""
Glob = Annotated[str, "glob"]
VariableName = Annotated[str, "variable name"]
Command = Annotated[tuple[str, ...], "command"]
"""The words of a command, which unlike other lists are replaced and not joined."""

Schema = TypeVar("Schema")


class _Data(NamedTuple):
    directories: tuple[Path, ...]
    loaded: dict[str, Any]


_SHIPPED = _Data((), {})
_current: ContextVar[_Data] = ContextVar("data", default=_SHIPPED)


@contextmanager
def using_data(recipe_directories: Sequence[Path]) -> Iterator[None]:
    """Add the data/ of each recipe directory to the shipped data, within the block. The first wins."""
    token = _current.set(_Data(tuple(recipe_directories), {}) if recipe_directories else _SHIPPED)
    try:
        yield
    finally:
        _current.reset(token)


def user_data_files() -> list[Path]:
    return [path for top in _current.get().directories for path in tracked.glob(top / "data", "*.toml")]


def load_data(name: str, schema: type[Schema]) -> Schema:
    """Return data/NAME.toml, merged and validated."""
    loaded = _current.get().loaded
    if name not in loaded:
        paths = [*(path for path in user_data_files() if path.stem == name), dirs.DATA / f"{name}.toml"]
        documents = list(map(read_document, paths))
        for document in documents:
            document.values.pop("format", None)
        loaded[name] = _read_tables(schema, documents)
    return cast(Schema, loaded[name])


def _read_tables(schema: Any, tables: Sequence[Table]) -> Any:
    """Merge `tables` into a mapping or a NamedTuple."""
    if get_origin(schema) in (Mapping, dict):
        key_type, value_type = get_args(schema)
        keys = {key: table for table in reversed(tables) for key in table}
        return {
            _convert(key_type, table, key, key): _read_key(value_type, tables, key)
            for key, table in keys.items()
        }
    fields = {name.replace("_", "-"): name for name in schema._fields}
    present = {key for table in tables for key in table.only(*fields)}
    return schema(
        **{
            name: _read_key(schema.__annotations__[name], tables, key)
            for key, name in fields.items()
            if key in present or name not in schema._field_defaults
        }
    )


def _read_key(kind: Any, all_tables: Sequence[Table], key: str) -> Any:
    tables = [table for table in all_tables if key in table]
    if not tables:
        raise all_tables[0].invalid(key, "is missing", "add it")
    first = tables[0]
    if kind is Globs:
        return Globs(tuple(glob for table in tables for glob in table.globs(key).globs))
    if get_origin(kind) is tuple:
        items = (item for table in tables for item in _read_list(get_args(kind)[0], table, key))
        return tuple(dict.fromkeys(items))
    if kind is Command:
        return first.strings(key)
    if get_origin(kind) is Mapping or hasattr(kind, "_fields"):
        return _read_tables(kind, [table.table(key) for table in tables])
    if kind in (int, bool):
        return first.get(key, kind)
    if kind is Constraint:
        return first.constraint(key)
    if kind is Output:
        return Output[first.choice(key, OUTPUTS)]
    if isinstance(kind, type) and issubclass(kind, StrEnum):
        return first.member(key, kind)
    return _convert(kind, first, key, first.get(key, str))


def _read_list(kind: Any, table: Table, key: str) -> Sequence[Any]:
    if kind is Probe:
        return read_probes(table, key)
    if hasattr(kind, "_fields"):
        return [_read_tables(kind, [item]) for item in table.tables(key)]
    if kind is int:
        return [table.checked(key, item, int) for item in table.items(key)]
    return [_convert(kind, table, key, text) for text in table.strings(key)]


def _convert(kind: Any, table: Table, key: str, text: str) -> Any:
    """Validate a string that is the value of `key`, one of its items, or the key itself."""
    return _CONVERTERS[kind](table, key, text)


def _text_regex(table: Table, key: str, pattern: str) -> str:
    # A recipe's patterns search bytes, where (?L) is valid. These search text too.
    if re.search(r"(?<!\\)\(\?[a-z]*L", table.checked_regex(key, pattern)):
        raise table.invalid(key, "has the flag L, which does not apply to text", "remove it")
    return pattern


def _version(table: Table, key: str, text: str) -> Numbers:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})*", text):
        raise table.invalid(key, f"has '{text}', which is not a number or a version", "use digits and dots")
    return parse_version(text)


_CONVERTERS: dict[Any, Callable[[Table, str, str], Any]] = {
    str: lambda _table, _key, text: text,
    int: lambda *arguments: _version(*arguments)[0],
    Numbers: _version,
    Glob: Table.glob,
    PlainPath: Table.plain_path,
    Regex: _text_regex,
    VariableName: lambda table, _key, text: check_variable_name(table, text),
    Template: Table.template,
}
