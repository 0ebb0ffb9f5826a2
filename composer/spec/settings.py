"""Changes to environment variables, as profiles and recipes declare them."""

import re
from dataclasses import dataclass

from composer.spec.document import Table, to_fs_encoding
from composer.spec.toml_text import FloatText

_LIST_ACTIONS = ("prepend", "append")
_LIST_SEPARATORS = (":", " ", ";", ",")


@dataclass(frozen=True)
class Setting:
    name: str
    action: str
    """`set`; `prepend` or `append` to a list; or `leave`, which drops the settings before it."""
    values: tuple[str, ...] = ()
    separator: str = ""
    """Defaults to the separator of an earlier setting of the variable, or else a colon."""


def read_settings(table: Table) -> tuple[Setting, ...]:
    settings = []
    for name in table:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise table.invalid(name, "is not a variable name", "use letters, digits and underscores")
        if name == "COMPOSER_PREFIX" or name.startswith(("_COMPOSER_", "_composer_")):
            raise table.invalid(name, "is set by composer itself", "remove it")
        if table.values[name] is False:
            settings.append(Setting(name, "leave"))
        elif type(table.values[name]) in (int, FloatText):
            settings.append(Setting(name, "set", (str(table.values[name]),)))
        elif isinstance(table.values[name], dict):
            settings += _read_list_settings(name, table.table(name).only(*_LIST_ACTIONS, "separator"))
        else:
            settings.append(Setting(name, "set", (to_fs_encoding(table.get(name, str)),)))
    return tuple(settings)


def _read_list_settings(name: str, table: Table) -> list[Setting]:
    separator = table.get("separator", str, "")
    if "separator" in table and separator not in _LIST_SEPARATORS:
        raise table.invalid("separator", f"cannot be '{separator}'", 'use ":", " ", ";" or ","')
    actions = [key for key in table if key in _LIST_ACTIONS]
    changes = [
        Setting(name, key, tuple(map(to_fs_encoding, table.strings(key))), separator) for key in actions
    ]
    if not changes:
        raise table.invalid("prepend", "is missing", "give prepend or append")
    for change in changes:
        entries = change.values if separator not in ("", ":") else ":".join(change.values).split(":")
        if not entries or "" in entries:
            problem = "has an empty entry, which in a list of paths would mean the current directory"
            raise table.invalid(change.action, problem, "remove the entry")
    return changes
