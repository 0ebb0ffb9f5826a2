"""Typed access to a TOML file, with errors that name the file and the key."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from composer import log
from composer.dirs import expand_user
from composer.enums import StrEnum
from composer.environ import outside_prefix
from composer.errors import InvalidInput, NewerFormat, suggest
from composer.layout import is_plain_path
from composer.spec import limits
from composer.spec.globs import Globs, check_glob
from composer.spec.toml import FloatText, check_regex, is_shipped, match_name, normalize_name, read_toml
from composer.versions import Constraint

FORMAT = 1

if TYPE_CHECKING:
    from composer.spec.templates import Template

Value = TypeVar("Value")
Member = TypeVar("Member", bound=StrEnum)

_NO_GLOBS = Globs()
_UNCONSTRAINED = Constraint.parse("*")
_TYPE_NAMES = {
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    FloatText: "a number",
    list: "a list",
    dict: "a table",
}


def absolute_path(path: str | Path) -> Path:
    """Make `path` absolute, keeping symlinks, except that `..` after one resolves as in the kernel."""
    result = Path()
    for part in Path(path).absolute().parts:
        if part != "..":
            result /= part
        else:
            result = Path(os.path.realpath(result) if os.path.islink(result) else result).parent
    return Path(os.path.normpath(result))


def to_fs_encoding(text: str) -> str:
    """Return `text` as a path or variable, keeping its UTF-8 bytes if the locale cannot encode it."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode())
    return text


def read_document(path: Path, *section: str) -> Table:
    """Read a TOML file, or the table at `section` in it, and check its `format` key."""
    if not is_shipped(path):
        log.debug("reading %s", path)
    table = Table(read_toml(path), path)
    for key in section:
        table = table.table(key)
    version = table.normalize_known_keys("format").get("format", int, FORMAT)
    if version != FORMAT:
        message = f"{path}: format is {version}, and this composer reads format {FORMAT}"
        raise NewerFormat(message) if version > FORMAT else InvalidInput(message, f"write format = {FORMAT}")
    return table


class Table:
    def __init__(self, values: dict[str, Any], file: Path, key_prefix: str = "") -> None:
        self.values = values
        self.file = file
        self._key_prefix = key_prefix

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def __iter__(self) -> Iterator[str]:
        return iter(self.values)

    def invalid(self, key: str, problem: str, hint: str = "") -> InvalidInput:
        return InvalidInput(f"{self.file}: {self._key_prefix}{key} {problem}", hint)

    def only(self, *keys: str) -> Table:
        """Reject any key that is not in `keys`, and normalize the rest to their spelling there."""
        for key in self.values:
            if key not in keys:
                if not match_name(key, keys):
                    raise self.invalid(key, "is not a known key", suggest(key, keys))
                return self.normalize_known_keys(*keys).only(*keys)
        return self

    def normalize_known_keys(self, *keys: str) -> Table:
        return self._rename_keys({key: match_name(key, keys) or key for key in self.values})

    def normalize_keys(self) -> Table:
        """Normalize all keys, for a table whose keys are names that the user chooses."""
        return self._rename_keys({key: normalize_name(key) for key in self.values})

    def _rename_keys(self, names: dict[str, str]) -> Table:
        written: dict[str, str] = {}
        for key, name in names.items():
            if written.setdefault(name, key) != key:
                raise self.invalid(key, f"is another spelling of {written[name]}", "keep one of the two")
        self.values = {name: self.values[key] for name, key in written.items()}
        return self

    def get(self, key: str, kind: type[Value], default: Value | None = None) -> Value:
        """Return the value of `key`, which is required unless there is a `default`."""
        if key not in self.values:
            if default is None:
                raise self.invalid(key, "is missing", f"add it, as {_TYPE_NAMES[kind]}")
            return default
        return self.checked(key, self.values[key], kind)

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self.get(key, str, default)
        if key not in self:
            return value
        if name := match_name(value, choices):
            return name
        raise self.invalid(key, f"cannot be '{value}'", suggest(value, choices))

    def member(self, key: str, enum: type[Member], default: Member | None = None) -> Member:
        """Return the member of `enum` that the value of `key` names."""
        return enum(self.choice(key, list(enum), default))

    def choices(self, key: str, choices: Collection[str], noun: str) -> tuple[str, ...]:
        names = []
        for text in self.strings(key):
            if not (name := match_name(text, choices)):
                raise self.invalid(key, f"has '{text}', which is not {noun}", suggest(text, choices))
            names.append(name)
        return tuple(names)

    def items(self, key: str) -> list[Any]:
        """Return the list at `key`. A single item may be written without brackets."""
        value = self.values.get(key, [])
        return value if isinstance(value, list) else [value]

    def strings(self, key: str) -> tuple[str, ...]:
        if key not in self.values:
            return ()
        return tuple(self.checked(key, item, str) for item in self.items(key))

    def table(self, key: str) -> Table:
        return Table(self.get(key, dict, {}), self.file, f"{self._key_prefix}{key}.")

    def tables(self, key: str, shorthand: str = "") -> list[Table]:
        """Return the list of tables at `key`. With `shorthand`, a string means a table with that one key."""
        tables = []
        for number, item in enumerate(self.items(key), start=1):
            values = {shorthand: item} if shorthand and isinstance(item, str) else item
            key_prefix = f"{self._key_prefix}{key}[{number}]."
            tables.append(Table(self.checked(key, values, dict), self.file, key_prefix))
        return tables

    def expand(self, key: str, text: str) -> str:
        """Expand `~` and `${VARIABLE}` in `text`."""

        def substitute(variable: re.Match[str]) -> str:
            # Only the active prefix may have set it, as it does COMPOSER_PREFIX.
            if not (value := outside_prefix().get(variable[1]) or os.environ.get(variable[1])):
                hint = f"set {variable[1]}, or write the path out"
                raise self.invalid(key, f"uses {variable[0]}, which is not set", hint)
            return value

        if not text:
            raise self.invalid(key, "is empty", "give a path")
        return re.sub(r"\$\{(\w+)\}", substitute, expand_user(to_fs_encoding(text)))

    def path(self, key: str, text: str) -> Path:
        """Return `text` as an absolute path, resolved against this file's directory."""
        return absolute_path(self.file.parent / self.expand(key, text))

    def constraint(self, key: str) -> Constraint:
        if key not in self.values:
            return _UNCONSTRAINED
        value = self.values[key]
        text = self.check_length(
            key, str(value) if type(value) in (int, FloatText) else self.checked(key, value, str)
        )
        try:
            constraint = Constraint.parse(text)
        except ValueError:
            hint = 'write "*" for any version, "13.1" for 13.1.*, or a range such as ">=9.8, <10"'
            raise self.invalid(key, f"is '{text}', which is not a version constraint", hint) from None
        if constraint.is_empty:
            raise self.invalid(key, f"is '{text}', which no version can meet", "widen the range")
        return constraint

    def globs(self, key: str, directory: str = "") -> Globs:
        if key not in self.values:
            return _NO_GLOBS
        return Globs(tuple(self.glob(key, directory + glob) for glob in self.strings(key)))

    def glob(self, key: str, glob: str) -> str:
        if is_shipped(self.file):
            return glob
        try:
            check_glob(self.check_length(key, glob))
        except ValueError as error:
            raise self.invalid(key, f"has the pattern '{glob}', in which {error}", "correct it") from None
        return glob

    def regex(self, key: str, *, captures: bool = True) -> str:
        """Return the validated regex at `key`. With `captures`, it must have groups: a version's parts."""
        return self.checked_regex(key, self.get(key, str), captures=captures)

    def checked_regex(self, key: str, pattern: str, *, captures: bool = True) -> str:
        if is_shipped(self.file):
            return pattern
        try:
            groups = check_regex(self.check_length(key, pattern))
        except ValueError as error:
            raise self.invalid(key, str(error), "correct it") from None
        if captures and not groups:
            raise self.invalid(key, "captures nothing", "put parentheses around the version")
        return pattern

    def plain_path(self, key: str, path: str) -> str:
        if not is_plain_path(path):
            raise self.invalid(
                key, f"names '{path}'", "give a plain path inside the prefix, such as lib/name"
            )
        return path

    def template(self, key: str, text: str) -> Template:
        from composer.spec.templates import Template  # a profile has none, so a cached build is spared it

        return Template(text, f"{self.file}: {self._key_prefix}{key}", is_trusted=is_shipped(self.file))

    def check_length(self, key: str, text: str) -> str:
        """Return `text`, a pattern or a version, after checking its length."""
        if len(text) > limits.MAX_PATTERN_LENGTH:
            problem = f"is over the limit of {limits.MAX_PATTERN_LENGTH:,} characters"
            raise self.invalid(key[:80], problem, "shorten it, or split a pattern into several")
        return text

    def checked(self, key: str, value: Any, kind: type[Value]) -> Value:
        if type(value) is not kind:
            found = _TYPE_NAMES.get(type(value), "a date")
            raise self.invalid(key, f"is {found}", f"write it as {_TYPE_NAMES[kind]}")
        if kind is str and "\0" in str(value):
            raise self.invalid(key, "has a NUL character", "remove it")
        return value
