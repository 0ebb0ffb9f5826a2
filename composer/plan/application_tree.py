"""An application's directory in the prefix, as its programs will find it."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from composer import machine
from composer.elf.loader import expand_tokens
from composer.elf.reader import read_elf
from composer.fs.sysroot import follow_listed_links
from composer.layout import application_directory
from composer.plan.libraries import Binary
from composer.resolve.problem import Choice
from composer.spec.facts import toolkit_facts


class OwnLibrary(NamedTuple):
    path: str
    binary: Binary
    is_on_rpath: bool
    """Whether the file that needs it finds it unaided, as in conda's packages and not in a distro's."""


class ApplicationTree:
    def __init__(self, choice: Choice) -> None:
        assert choice.candidate.layout
        self.choice, self.layout, self.name = choice, choice.candidate.layout, choice.candidate.name
        self.top = application_directory(self.name)
        self.files = {file.place: file for file in choice.files if file.place.startswith(f"{self.top}/")}
        self.library_directories = [
            f"{self.top}/{directory}"
            for directory in machine.library_directories()
            if "usr/" not in directory
        ]

    def resolve(self, path: str) -> str:
        """Return `path` with the application's links followed."""
        links = self.layout.links
        return follow_listed_links(path, lambda step: f"/{links[step]}" if step in links else "") or ""

    def binary(self, path: str) -> Binary | None:
        file = self.files.get(self.resolve(path))
        facts = read_elf(file.real) if file else None
        if not (file and facts and facts.is_native):
            return None
        return Binary(posixpath.basename(path), file.real, facts, self.choice, file.package.root)

    def libraries_of(self, program: str) -> dict[str, OwnLibrary]:
        """Return the libraries that a program loads from the application, directly or not, by name."""
        found: dict[str, OwnLibrary] = {}
        main = self.binary(program)
        pending = [(self.resolve(program), main)] if main else []
        for path, binary in pending:
            for soname in binary.facts.needed:
                if soname not in found and (library := next(self._search(soname, path, binary), None)):
                    found[soname] = library
                    pending.append((library.path, library.binary))
        return found

    def _search(self, soname: str, user: str, binary: Binary) -> Iterator[OwnLibrary]:
        # A sysroot's glibc is only for linking.
        if soname in toolkit_facts().glibc:
            return
        origin = {"ORIGIN": posixpath.dirname(user)}
        rpath = [expand_tokens(entry, origin) for entry in binary.facts.search_path if entry.startswith("$")]
        for directory in (*rpath, *self.library_directories):
            path = f"{self.resolve(directory)}/{soname}"
            if library := self.binary(path):
                yield OwnLibrary(path, library, directory in rpath)
