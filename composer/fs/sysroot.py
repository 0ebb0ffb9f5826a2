"""Path resolution under another root directory, as after chroot."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from composer.fs import tracked

_MAX_LINKS = 40  # the kernel's own limit


class Sysroot:
    """The directory that a package's paths are relative to.

    In a `confined` root, such as a system's, absolute links and `..` never lead outside. Otherwise
    links resolve as they do on the host.
    """

    def __init__(self, path: Path, *, confined: bool = False) -> None:
        self.path = tracked.realpath(path)
        self._top = self.path.rstrip("/") if confined else ""
        self._directories: dict[str, str | None] = {}
        self._redirects: dict[str, str] = {}

    def view(self) -> Sysroot:
        """Return a copy with its own redirects, so that one package's do not affect the others."""
        # copy.copy takes five times as long, and there is one view for each package.
        view = object.__new__(Sysroot)
        vars(view).update(vars(self), _redirects={})
        return view

    def redirect(self, relative: str, actual: str) -> None:
        """Make `relative` resolve to `actual`, whether it is reached by name or through a link."""
        if (old := self.locate(relative)) and (new := self.locate(actual)):
            self._redirects[old] = new

    def redirection(self, relative: str) -> str | None:
        """Return the host path that `relative` was redirected to, or None."""
        return self._redirects.get(self.locate(relative) or "")

    def host_path(self, relative: str) -> str:
        """Return the host path of `relative`, without following links."""
        return os.path.normpath(os.path.join(self.path, relative))

    def resolve(self, relative: str) -> str | None:
        """Return the host path of `relative` with all links followed, or None if it does not exist."""
        directory, _, name = relative.rpartition("/")
        start = self._resolve_directory(directory)
        end = None if start is None else self._follow(start, name)
        return "/" if end == "" else end

    def locate(self, relative: str) -> str | None:
        """Resolve all but the last component of `relative`, which need not exist."""
        directory, _, name = relative.rpartition("/")
        start = self._resolve_directory(directory)
        return None if start is None else f"{start}/{name}"

    def relative(self, real: str) -> str:
        """Return a host path relative to this root: the inverse of `resolve`."""
        return os.path.relpath(real, self.path)

    def find_loadable(self, relative: str) -> Iterator[tuple[Sysroot, str]]:
        """Yield the root and host path of each file that a package here could load as `relative`."""
        if real := self.resolve(relative):
            yield self, real

    def _resolve_directory(self, relative: str) -> str | None:
        if relative not in self._directories:
            self._directories[relative] = self._follow(self.path.rstrip("/"), relative)
        return self._directories[relative]

    def _follow(self, start: str, relative: str) -> str | None:
        return follow_links(relative, _read_link, start, self._top, self._redirects)


def _read_link(path: str) -> str | None:
    if (status := tracked.lstat(path)) is None:
        return None
    try:
        return os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
    except OSError:
        return None


def follow_links(
    path: str,
    read_link: Callable[[str], str | None],
    start: str = "",
    top: str = "",
    redirects: Mapping[str, str] | None = None,
) -> str | None:
    """Resolve `path` from the directory `start`, as the kernel would if `top` were the root.

    `read_link` takes an absolute path, and returns a link's target, "" for any other file, or None for a
    missing one. `redirects` puts one path in place of another, once. The result is absolute, with "" for /.
    It is None if a part is missing or the links loop.
    """
    current, pending, links = start, path.split("/")[::-1], 0
    while pending:
        name = pending.pop()
        if name == ".." and current != top:
            current = current.rpartition("/")[0]
        if name in ("", ".", ".."):
            continue
        step = f"{current}/{name}"
        step = redirects.get(step, step) if redirects else step
        target = read_link(step)
        if target == "":
            current = step
            continue
        links += 1
        if target is None or links > _MAX_LINKS:
            return None
        current = top if target.startswith("/") else step.rpartition("/")[0]
        pending += target.split("/")[::-1]
    return current


def follow_listed_links(path: str, read_link: Callable[[str], str | None]) -> str | None:
    """Resolve `path` in a tree that is only a list of paths, which have no leading slash."""
    end = follow_links(path, lambda step: read_link(step[1:]))
    return end and end[1:]
