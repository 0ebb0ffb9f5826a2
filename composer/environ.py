"""The environment as it is outside any active prefix, from the state that activation keeps in it."""

import os
from collections.abc import Mapping

ACTIVE_NAMES = "_COMPOSER_NAMES"
# A compiler from a module needs LD_LIBRARY_PATH, and ccache needs HOME.
_KEPT_FOR_TOOLS = ("PATH", "LD_LIBRARY_PATH", "HOME", "TMPDIR")


def outside_prefix() -> Mapping[str, str]:
    """Return this process's environment without the active prefix, which must not steer a build."""
    return deactivated(os.environ) if ACTIVE_NAMES in os.environ else os.environ


def tool_environment() -> dict[str, str]:
    """Return the environment for a program whose output goes into a plan: only what it needs to start."""
    environ = outside_prefix()
    return {name: environ[name] for name in _KEPT_FOR_TOOLS if name in environ} | {"LC_ALL": "C"}


def deactivated(environ: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `environ` with the active prefix undone, keeping the user's later edits."""
    result = dict(environ)
    for name in filter(None, result.pop(ACTIVE_NAMES, "").split(":")):
        old = result.pop(f"_COMPOSER_OLD_{name}", "u")
        state = (result.pop(f"_COMPOSER_{key}_{name}", None) for key in ("SET", "HEAD", "TAIL", "SEP"))
        assigned, head, tail, separator = state
        if name not in result or assigned not in (None, result[name]):
            continue
        result[name] = _without(result[name], head, tail, separator or ":") if assigned is None else old[1:]
        if old.startswith("l") or (old == "u" and not result[name]):
            del result[name]
    return result


def _without(value: str, head: str | None, tail: str | None, separator: str) -> str:
    """Remove the first occurrence of each entry in `head` from a list, and the last of each in `tail`."""
    entries = value.split(separator)
    for added in (head, tail):
        for entry in added.split(separator) if added else ():
            if entry in entries:
                entries.remove(entry)
        entries.reverse()
    return separator.join(entries)
