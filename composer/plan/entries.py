"""The entries of a prefix while it is planned, and the templates that its text files are rendered from."""

import filecmp
import posixpath
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from composer.errors import ComposerError
from composer.layout import APPLICATIONS
from composer.prefix.model import Entry, EntryKind
from composer.quoting import FILTERS


class Entries:
    def __init__(self) -> None:
        self.by_path: dict[str, Entry] = {}
        self.wrappers: dict[str, Callable[[str], str]] = {}
        """For each wrapper, a function that renders it, given its program's path as a shell word."""
        self._replaceable: set[str] = set()
        self._conflicts: list[tuple[str, Entry, Entry]] = []

    def __contains__(self, path: str) -> bool:
        return path in self.by_path

    def add(self, path: str, entry: Entry) -> None:
        if path in self._replaceable:
            self._replaceable.remove(path)
            del self.by_path[path]
        first = self.by_path.setdefault(path, entry)
        if first is not entry and not _has_same_content(first, entry):
            self._conflicts.append((path, first, entry))

    def add_if_absent(self, path: str, entry: Entry) -> None:
        """Add an entry unless the path is taken. Used for names that packages often omit."""
        self.by_path.setdefault(path, entry)

    def add_replaceable(self, path: str, entry: Entry) -> None:
        """Add an entry that gives way to any other for its path, earlier or later."""
        if self.by_path.setdefault(path, entry) is entry:
            self._replaceable.add(path)

    def add_text(self, path: str, text: str) -> None:
        self.add(path, Entry(EntryKind.TEXT, text))

    def link(self, path: str, target: str) -> None:
        self.add(path, Entry(EntryKind.LINK, relative_link(target, path)))

    def has_directory(self, directory: str) -> bool:
        start = f"{directory}/"
        return any(path.startswith(start) for path in self.by_path)

    def sourced(self, under: str = "") -> list[tuple[str, Entry]]:
        """Return the entries whose content is a source's file, among the paths that start with `under`."""
        items = self.by_path.items()
        return [(path, entry) for path, entry in items if path.startswith(under) and entry.is_sourced]

    def finish(self, digests: Mapping[str, str]) -> dict[str, Entry]:
        """Check for conflicts, record each source file's size, mtime and digest, and sort by path."""
        self._check_conflicts()
        self._link_duplicates()
        for path, entry in self.sourced():
            self.by_path[path] = entry.with_current_stat(digests.get(entry.value, ""))
        return dict(sorted(self.by_path.items()))

    def _check_conflicts(self) -> None:
        parents: dict[str, Entry] = {}
        for path, entry in self.by_path.items():
            while (path := path.rpartition("/")[0]) and path not in parents:
                parents[path] = entry
        conflicts = [(path, self.by_path[path], parents[path]) for path in parents if path in self]
        if conflicts := self._conflicts + conflicts:
            lines = [f"  {path}: {_owner_of(one)} and {_owner_of(other)}" for path, one, other in conflicts]
            message = "\n".join(["different files map to the same path in the prefix", *lines[:20]])
            hint = "leave out one of the two, or give its recipe an [ignore] or a [move] for that path"
            raise ComposerError(message, hint)

    def _link_duplicates(self) -> None:
        """Keep one entry per library and turn its other names into links, so it is copied only once."""
        names = defaultdict(list)
        for path, entry in self.sourced():
            if not (is_header(path) or path.startswith(APPLICATIONS)):
                names[entry.value, entry.rewrite_to].append(path)
        for paths in names.values():
            main = min(paths, key=lambda path: (path.count("/"), path.endswith(".so"), len(path), path))
            for path in set(paths) - {main}:
                target = relative_link(main, path)
                self.by_path[path] = self.by_path[path]._replace(
                    kind=EntryKind.LINK, value=target, rewrite_from="", rewrite_to=""
                )


def _has_same_content(first: Entry, second: Entry) -> bool:
    if first.is_sourced and second.is_sourced:
        return first.value == second.value or filecmp.cmp(first.value, second.value, shallow=False)
    return (first.kind, first.value) == (second.kind, second.value)


def _owner_of(entry: Entry) -> str:
    if entry.package:
        return f"{entry.package} (for {entry.component})"
    return f"the recipe {entry.component}" if entry.component else "composer's own layout"


def is_header(path: str) -> bool:
    return path.startswith("include/") or "/include/" in path


def relative_link(target: str, link: str) -> str:
    return posixpath.relpath(f"/{target}", posixpath.dirname(f"/{link}"))


def render(template: str, **values: object) -> str:
    return _jinja_environment().get_template(f"{template}.j2").render(values)


@cache
def _jinja_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        optimized=False,  # most are rendered once, so compile time dominates
        trim_blocks=True,
        lstrip_blocks=True,
        # Jinja's default, `{#`, is common in shell code.
        comment_start_string="{##",
        comment_end_string="##}",
    )
    environment.filters.update(FILTERS)
    return environment
