"""The host's directories and files that a sandbox sees: the working directory, and each --bind."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from composer.errors import ComposerError, InvalidInput
from composer.fs.sysroot import follow_links

_SANDBOX_OWN = (Path("/dev"), Path("/proc"), Path("/run"))
_MODES = {"ro": False, "rw": True}


class Bind(NamedTuple):
    path: Path
    """A real path, which is the same inside."""
    is_writable: bool
    links: Mapping[Path, str] = {}
    """The links through which the user named it, so that the name works inside too."""


def parse_bind(text: str) -> Bind:
    """Parse PATH[:ro]. A path that exists is taken whole, whatever it ends in."""
    name, is_writable = os.path.expanduser(text), True
    start, colon, mode = name.rpartition(":")
    if colon and not os.path.lexists(name):
        if mode in _MODES:
            name, is_writable = start, _MODES[mode]
        elif os.path.exists(name.partition(":")[0]):
            hint = "write PATH or PATH:ro; it has the same path inside the sandbox"
            raise InvalidInput(f"--bind {text} has ':{name.partition(':')[2]}' after its path", hint)
    try:
        os.stat(name)
    except OSError as error:
        hint = "create it first" if isinstance(error, FileNotFoundError) and name else "check the path"
        raise InvalidInput(f"cannot bind {name!r}: {error.strerror}", hint) from error
    links = {}

    def read_link(step: str) -> str:
        if not os.path.islink(step):
            return ""
        links[Path(step)] = os.readlink(step)
        return links[Path(step)]

    return Bind(Path(follow_links(os.path.join(os.getcwd(), name), read_link) or "/"), is_writable, links)


class Binds:
    """The binds of one sandbox, checked against its root."""

    def __init__(self, root: Path, cwd: Path, binds: Sequence[Bind] = (), read_only: Sequence[Path] = ()):
        """`root` and `read_only` stay read-only even inside a bind."""
        self.cwd, self._root, self._read_only = cwd, root, (*read_only, root)
        self._check(Bind(cwd, True), "the working directory", "run it from a project's directory")
        for bind in binds:
            self._check(bind, "--bind", "bind a directory below it, or name its files in [chroot]")
        self._writable = {cwd: True} | {bind.path: bind.is_writable for bind in binds}
        links = {path: target for bind in binds for path, target in bind.links.items()}
        self.links = {path: target for path, target in links.items() if not self._is_bound(path)}
        """The links to create, in place of whatever empty directory the root has there."""
        for path in self.links:
            if self._hides(path):
                hint = "bind the path that it leads to"
                raise ComposerError(f"--bind goes through {path}, which the sandbox has of its own", hint)
        self.parents = {parent for path in (*self._writable, *self.links) for parent in path.parents}

    def __contains__(self, path: Path) -> bool:
        """Return True if the sandbox sees the host's `path`."""
        return self._is_bound(path) or any(map(path.is_relative_to, self.links))

    def options(self) -> Iterator[str]:
        """Yield bwrap's options, outer directories first."""
        # A cached root's files are hard links to the sources.
        protected = {path: False for path in self._read_only if self._is_bound(path) and path.exists()}
        for path, is_writable in sorted((self._writable | protected).items()):
            option = "--dev-bind" if path.is_relative_to("/dev") else "--bind"
            yield from (option if is_writable else "--ro-bind", str(path), str(path))
        for path, target in self.links.items():
            yield from ("--symlink", target, str(path))

    def _is_bound(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._writable))

    def _check(self, bind: Bind, subject: str, hint: str) -> None:
        if self._hides(bind.path):
            raise ComposerError(f"{subject} {bind.path} would hide the sandbox's own {bind.path}", hint)
        if bind.is_writable and any(map(bind.path.is_relative_to, self._read_only)):
            message = f"{subject} {bind.path} is part of a root, which the sandbox must not change"
            raise ComposerError(message, "add :ro" if subject == "--bind" else hint)

    def _hides(self, path: Path) -> bool:
        inside = self._root / path.relative_to("/")
        parents = (self._root / parent.relative_to("/") for parent in (path, *path.parents[:-1]))
        is_blocked = any(parent.is_symlink() or parent.is_file() for parent in parents)
        return is_blocked or (inside.is_dir() and any(inside.iterdir())) or path in _SANDBOX_OWN
