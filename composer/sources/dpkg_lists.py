"""The file lists of the packages in a dpkg database."""

import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from composer import inputs
from composer.findings import Finding
from composer.sources import dpkg_links
from composer.sources.model import ListedFile, damaged_metadata
from composer.sources.root import Sysroot
from composer.sources.system import optional_text, read_text

_NOT_A_PATH = re.compile(r"\n[^/.\n]")
_MD5SUMS_LINE = re.compile(r"^([0-9a-f]{32}) [ *](?:\./)?(.+)\n", re.MULTILINE)


class FileLists:
    def __init__(self, directory: Path, findings: list[Finding]) -> None:
        self._info = directory / "info"
        self._diversions = dpkg_links.read_diversions(directory, findings)
        self._alternatives = dpkg_links.read_alternatives(directory, findings)

    def owned_paths(self) -> Iterator[str]:
        items = inputs.list_directory(self._info) if inputs.is_dir(self._info) else []
        texts = (optional_text(item.path) for item in items if item.name.endswith(".list"))
        listed = chain.from_iterable(text.split("\n") for text in texts)
        return chain(listed, (diversion.target for diversion in self._diversions.values()))

    def files(
        self, name: str, architecture: str, view: Sysroot, damage: list[Finding]
    ) -> Iterator[ListedFile]:
        """Yield a package's files, and add redirects to `view` for diversions and alternatives."""
        stem = f"{name}:{architecture}" if inputs.exists(self._info / f"{name}:{architecture}.list") else name
        digests = _read_md5sums(self._info / f"{stem}.md5sums", damage)
        paths = self._read_list(self._info / f"{stem}.list", digests, view)
        directories = {os.path.dirname(path) for path in paths}
        for path in (path for path in paths if path not in directories):
            diversion = self._diversions.get(path)
            if diversion and diversion.diverter != name:
                view.redirect(path, diversion.target)
                # With a digest it would seem to have been overwritten by the diverter's file.
                yield ListedFile(path)
            else:
                yield ListedFile(path, digests.get(path, ""))
            # In a prefix the link belongs to this package, whichever alternative the system selects.
            for link in self._alternatives.get(path, ()):
                if link not in paths and (real := view.resolve(path)) and os.path.isfile(real):
                    view.redirect(link, view.relative(real))
                    yield ListedFile(link)

    def _read_list(self, file: Path, digests: dict[str, str], root: Sysroot) -> list[str]:
        text = read_text(file)
        if "\0" in text or _NOT_A_PATH.search(f"\n{text}"):
            raise ValueError(f"{file} is not a list of paths")
        if text and not text.endswith("\n"):
            raise ValueError(f"{file} is truncated")
        paths = _parse_list(text)
        # Only md5sums reveals lost lines, but it also lists files that another package took over.
        if lost := self._orphans(digests.keys() - paths, root):
            raise ValueError(f"{file} lacks /{min(lost)}, which the package installed")
        return paths

    def _orphans(self, paths: set[str], root: Sysroot) -> list[str]:
        """Return the paths that exist but are in no file list, even by an alias (lib/x for usr/lib/x)."""
        present = [path for path in paths if root.resolve(path)]
        if not present:
            return []
        names = {path.rpartition("/")[2] for path in present}
        owned = {root.locate(path) for path in self.owned_paths() if path.rpartition("/")[2] in names}
        return [path for path in present if root.locate(path) not in owned]


def _read_md5sums(file: Path, findings: list[Finding]) -> dict[str, str]:
    text = optional_text(file)
    matches = _MD5SUMS_LINE.findall(text)
    if len(matches) != len([line for line in text.split("\n") if line]):
        findings.append(damaged_metadata(f"part of {file}", "it is not a digest and a path"))
    return {path: f"md5:{digest}" for digest, path in matches}


def _parse_list(text: str) -> list[str]:
    return [line.lstrip("/") for line in text.split("\n") if line not in ("", "/.")]
