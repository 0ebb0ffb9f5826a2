"""A prefix's environment, applied to a mapping or written as a dotenv or $GITHUB_ENV file.

This keeps the same `_COMPOSER_*` state variables as the shell scripts, so either can undo the other.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from composer.environ import ACTIVE_NAMES, deactivated
from composer.errors import ComposerError
from composer.prefix.model import EnvChange

_KEPT_WHEN_PURE = ("HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "TZ", "TMPDIR")
_PURE_PATH = "/usr/bin:/bin"


def activated(environ: Mapping[str, str], changes: Iterable[EnvChange]) -> dict[str, str]:
    """Return a copy of `environ` with any active prefix undone and `changes` applied."""
    result = deactivated(environ)
    for name, value, prepend, append, separator in changes:
        result[f"_COMPOSER_OLD_{name}"] = f"e{result[name]}" if name in result else "u"
        result[ACTIVE_NAMES] = result.get(ACTIVE_NAMES, "") + f"{name}:"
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


def pure_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Return only the user's identity and locale, with a default PATH: nothing that affects a build."""
    kept = {name: environ[name] for name in environ if name in _KEPT_WHEN_PURE or name.startswith("LC_")}
    # NixOS has nothing but sh and env in the usual directories.
    system = "/run/current-system/sw/bin"
    return kept | {"PATH": f"{system}:{_PURE_PATH}" if os.path.isdir(system) else _PURE_PATH}


def _dotenv_lines(environ: Mapping[str, str], changes: Sequence[EnvChange]) -> Iterator[str]:
    after = activated(environ, changes)
    for change in changes:
        yield f"{change.name}={_dotenv_value(change.name, after[change.name])}"


def _github_env_lines(environ: Mapping[str, str], changes: Sequence[EnvChange]) -> Iterator[str]:
    """Yield lines for $GITHUB_ENV, including the state variables, so a later step can switch prefixes."""
    after = activated(environ, changes)
    changed_names = {change.name for change in changes}
    for name in sorted({*environ, *after}):
        # $GITHUB_ENV cannot unset a variable that an earlier prefix set, only empty it.
        value = after.get(name, "")
        is_state = name.startswith("_COMPOSER_")
        if name in after if is_state else name in changed_names or value != environ[name]:
            yield _github_line(name, value)


def _dotenv_value(name: str, value: str) -> str:
    """Quote a value only where needed. dotenv has no standard, so use only what all parsers agree on."""
    if re.fullmatch(r"[\w@%+=:,./-]*", value, re.ASCII):
        return value
    if not re.search(r"['\\]", value):
        return f"'{value}'"
    if re.search("[$`]", value):
        message = f"{name} has $ or ` together with ' or \\, which dotenv parsers interpret differently"
        raise ComposerError(message, "use `composer run`, or `composer env --json`")
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def _github_line(name: str, value: str) -> str:
    if "\n" not in value and "\r" not in value:
        return f"{name}={value}"
    end = "END"
    while end in value:
        end += "_"
    return f"{name}<<{end}\n{value}\n{end}"


ENV_FILE_FORMATS = {"dotenv": _dotenv_lines, "github": _github_env_lines}
