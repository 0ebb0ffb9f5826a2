"""Activation of a prefix in a mapping of variables, exactly as env.sh does it in a shell.

Both keep the same `_COMPOSER_*` state variables, so either can undo what the other did.
"""

import os
from collections.abc import Iterable, Mapping

from composer.plan.model import EnvChange

_KEPT_WHEN_PURE = ("HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "TZ", "TMPDIR")
_PURE_PATH = "/usr/bin:/bin"


def activated(environ: Mapping[str, str], changes: Iterable[EnvChange]) -> dict[str, str]:
    """Return a copy of `environ` with any active prefix undone and `changes` applied."""
    result = deactivated(environ)
    for name, value, prepend, append, separator in changes:
        result[f"_COMPOSER_OLD_{name}"] = f"e{result[name]}" if name in result else "u"
        result["_COMPOSER_NAMES"] = result.get("_COMPOSER_NAMES", "") + f"{name}:"
        if value is not None:
            result[name] = result[f"_COMPOSER_SET_{name}"] = value
            continue
        result[name] = separator.join(filter(None, (*prepend, result.get(name), *append)))
        if separator != ":":
            result[f"_COMPOSER_SEP_{name}"] = separator
        for side, entries in (("HEAD", prepend), ("TAIL", append)):
            if entries:
                result[f"_COMPOSER_{side}_{name}"] = separator.join(entries)
    return result


def deactivated(environ: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `environ` with the active prefix undone, keeping the user's later edits."""
    result = dict(environ)
    for name in filter(None, result.pop("_COMPOSER_NAMES", "").split(":")):
        old = result.pop(f"_COMPOSER_OLD_{name}", "u")
        assigned, head, tail = (
            result.pop(f"_COMPOSER_{key}_{name}", None) for key in ("SET", "HEAD", "TAIL")
        )
        separator = result.pop(f"_COMPOSER_SEP_{name}", None) or ":"
        if name not in result or assigned not in (None, result[name]):
            continue
        result[name] = (
            old[1:] if assigned is not None else _remove_path_entries(result[name], head, tail, separator)
        )
        if old.startswith("l") or (old == "u" and not result[name]):
            del result[name]
    return result


def pure_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Return only the user's identity and locale, with a default PATH: nothing that affects a build."""
    kept = {
        name: value for name, value in environ.items() if name in _KEPT_WHEN_PURE or name.startswith("LC_")
    }
    # NixOS has nothing but sh and env in the usual directories.
    system = "/run/current-system/sw/bin"
    return kept | {"PATH": f"{system}:{_PURE_PATH}" if os.path.isdir(system) else _PURE_PATH}


def _remove_path_entries(value: str, head: str | None, tail: str | None, separator: str) -> str:
    entries = value.split(separator)
    for added in (head, tail):
        for entry in added.split(separator) if added else ():
            if entry in entries:
                entries.remove(entry)
        entries.reverse()
    return separator.join(entries)
