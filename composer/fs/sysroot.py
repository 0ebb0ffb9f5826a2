"""Path resolution under another root directory, as after chroot."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from composer.fs import tracked

MAX_LINKS = 40  # the kernel's own limit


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
        view = object.__new__(
            Sysroot
        )  # copy.copy takes five times as long, and there is one for each package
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

    def _follow(self, current: str, relative: str) -> str | None:
        pending = relative.split("/")[::-1]
        links = 0
        while pending:
            name = pending.pop()
            if name == ".." and current != self._top:
                current = current.rpartition("/")[0]
            if name in ("", ".", ".."):
                continue
            step = f"{current}/{name}"
            step = self._redirects.get(step, step)
            if (status := tracked.lstat(step)) is None:
                return None
            try:
                target = os.readlink(step) if stat.S_ISLNK(status.st_mode) else None
            except OSError:
                return None
            if target is None:
                current = step
                continue
            links += 1
            if links > MAX_LINKS:
                return None
            current = self._top if target.startswith("/") else step.rpartition("/")[0]
            pending += target.split("/")[::-1]
        return current
