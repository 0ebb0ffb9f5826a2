"""Packages in a dpkg database under any root, with their file lists, diversions and alternatives."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from composer.findings import Finding
from composer.fs import tracked
from composer.fs.sysroot import Sysroot
from composer.fs.tracked import optional_text, read_text
from composer.sources import pacman, rpm
from composer.sources.distro import PackageDatabase
from composer.sources.model import ListedFile, Package, Relations, SourceContents, damaged_metadata
from composer.spec.fields import PackageFormat

_DATABASE = "var/lib/dpkg"
# The last word of Status. The first is only the selection state: a held package is still usable.
_ON_DISK_STATES = {"installed", "unpacked", "half-configured", "triggers-awaited", "triggers-pending"}
_PRESENT_STATES = _ON_DISK_STATES | {"half-installed"}
_KNOWN_STATES = _PRESENT_STATES | {"not-installed", "config-files"}
# A line that neither starts a field nor continues one gives an empty name.
_FIELD = re.compile(r"\n(?:([!-9;-~]+):[^\S\n]*(.*\S|)|\S)")
_DIVERSION = re.compile(r"^/+([^\0\n]*)\n/+([^\0\n]*)\n([^\0\s/]+)\n", re.MULTILINE)
_PRIORITY = re.compile(r"-?[0-9]+")
_NOT_A_PATH = re.compile(r"\n[^/.\n]")
_MD5SUMS_LINE = re.compile(r"^([0-9a-f]{32}) [ *](?:\./)?(.+)\n", re.MULTILINE)


def detect(path: Path) -> bool:
    status = Sysroot(path, confined=True).resolve(f"{_DATABASE}/status")
    # On other distributions, dpkg may be installed as a tool, with an empty database.
    return bool(status and (os.path.getsize(status) or not (rpm.detect(path) or pacman.detect(path))))


def read(path: Path) -> SourceContents:
    root = Sysroot(path, confined=True)
    directory = Path(root.resolve(_DATABASE) or root.host_path(_DATABASE))
    status = Path(root.resolve(f"{_DATABASE}/status") or directory / "status")
    database = PackageDatabase(root, PackageFormat.DEB)
    lists = _FileLists(directory, database.findings)
    for fields in _read_status(status, database.findings):
        if (state := _install_state(fields)) in _PRESENT_STATES:
            name, architecture, view = fields["Package"], fields.get("Architecture", "all"), root.view()
            damage: list[Finding] = []
            files = partial(lists.files, name, architecture, view, damage)
            version, relations = fields["Version"], partial(deb_relations, fields)
            package = Package(
                name, version, PackageFormat.DEB, view, files, read_relations=relations, findings=damage
            )
            skip_reason = "" if state in _ON_DISK_STATES else "dpkg did not finish installing it"
            database.add(package, architecture, skip_reason)
    return database.contents(lists.owned_paths, ("apt-get", "install"))


def parse_stanzas(text: str) -> Iterator[dict[str, str]]:
    """Yield the stanzas of a Debian control file, with only the first line of each field."""
    return filter(None, (dict(_parse_fields(stanza)) for stanza in text.split("\n\n")))


def _parse_fields(stanza: str) -> list[tuple[str, str]]:
    return _FIELD.findall(f"\n{stanza}")


def parse_depends(text: str) -> list[list[str]]:
    """Split a field such as Depends into clauses, each a list of alternatives with their versions."""
    return [re.findall(r"[^|\s][^|]*", clause) for clause in text.split(",") if clause.strip()]


def deb_relations(fields: Mapping[str, str]) -> Relations:
    def names(key: str) -> list[tuple[str, ...]]:
        clauses = parse_depends(fields.get(key, ""))
        return [tuple(re.split(r"[\s:(]", text)[0] for text in clause) for clause in clauses]

    needs, provides = names("Pre-Depends") + names("Depends"), chain(*names("Provides"))
    return Relations(tuple(needs), tuple(provides), fields.get("Architecture", ""))


def _read_status(status: Path, findings: list[Finding]) -> Iterator[dict[str, str]]:
    """Yield the valid stanzas of the status file, and report the others in `findings`."""
    *complete, last = read_text(status).split("\n\n")
    for index, stanza in enumerate((*complete, last)):
        pairs = _parse_fields(stanza)
        fields = dict(pairs)
        if index == len(complete) and not stanza.endswith("\n"):
            problem = "it is truncated"
        elif "" in fields or "\0" in stanza:
            problem = "it has a line that is not a field"
        elif len(fields) < len(pairs):
            problem = "it repeats a field, so a blank line may be missing"
        elif not (problem := _stanza_problem(fields)):
            yield fields
        if problem and stanza.strip():
            names = " and ".join(value[:100] for key, value in pairs if key == "Package")
            hint = "restore the entry from status-old, or from /var/backups"
            findings.append(damaged_metadata(f"entry {names or index + 1} of {status}", problem, hint))


def _stanza_problem(fields: dict[str, str]) -> str:
    state = _install_state(fields)
    if not fields.get("Package"):
        return "it names no package"
    if state not in _KNOWN_STATES:
        return "it has no known Status"
    return "it has no Version" if state in _PRESENT_STATES and not fields.get("Version") else ""


def _install_state(fields: dict[str, str]) -> str:
    return fields.get("Status", "").rpartition(" ")[2]


class _FileLists:
    """The files of each package, as dpkg's lists, diversions and alternatives place them."""

    def __init__(self, directory: Path, findings: list[Finding]) -> None:
        self._info = directory / "info"
        self._diversions = _read_diversions(directory, findings)
        self._alternatives = _read_alternatives(directory, findings)

    def owned_paths(self) -> Iterator[str]:
        items = tracked.list_directory(self._info) if tracked.is_dir(self._info) else []
        texts = (optional_text(item.path) for item in items if item.name.endswith(".list"))
        listed = chain.from_iterable(text.split("\n") for text in texts)
        return chain(listed, (diversion.target for diversion in self._diversions.values()))

    def files(self, name: str, arch: str, view: Sysroot, damage: list[Finding]) -> Iterator[ListedFile]:
        """Yield a package's files, and add redirects to `view` for diversions and alternatives."""
        stem = f"{name}:{arch}" if tracked.exists(self._info / f"{name}:{arch}.list") else name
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
        paths = [line.lstrip("/") for line in text.split("\n") if line not in ("", "/.")]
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


class _Diversion(NamedTuple):
    target: str
    """The path where the file is installed instead, for every package but the diverter."""
    diverter: str


def _read_diversions(database: Path, findings: list[Finding]) -> dict[str, _Diversion]:
    """Return the valid diversions by path, and report damage in `findings`."""
    file, hint = database / "diversions", "restore it from diversions-old, or from /var/backups"
    try:
        text = read_text(file)
    except OSError as error:
        if not isinstance(error, FileNotFoundError):
            findings.append(damaged_metadata(file, error.strerror, hint))
        return {}
    if _DIVERSION.sub("", text):
        findings.append(damaged_metadata(f"part of {file}", "it is not two paths and a package", hint))
    return {path: _Diversion(target, package) for path, target, package in _DIVERSION.findall(text)}


def _read_alternatives(database: Path, findings: list[Finding]) -> dict[str, list[str]]:
    """Map each file that is registered as an alternative to the links it gets when selected."""
    names = defaultdict(list)
    for group in tracked.glob(database, "alternatives/*"):
        try:
            links = [] if group.suffix == ".dpkg-tmp" else list(_parse_link_group(read_text(group)))
        except (OSError, ValueError) as error:
            hint = "delete it, and reinstall the packages that provide it"
            findings.append(damaged_metadata(group, error, hint))
            continue
        for link, target in links:
            names[target.lstrip("/")].append(link.lstrip("/"))
    return dict(names)


def _parse_link_group(text: str) -> Iterator[tuple[str, str]]:
    # Format: the mode, the link, a name and a link for each follower, and a blank line.
    # Then for each choice: its file, its priority, and a file or a blank for each follower. Then a blank.
    head, _, tail = text.partition("\n\n")
    links, lines = head.split("\n")[1::2], tail.split("\n")
    step = len(links) + 1
    if not links or "\0" in text or lines[-2:] != ["", ""] or (len(lines) - 2) % step:
        raise ValueError("it is truncated, or is not a list of alternatives")
    for start in range(0, len(lines) - 2, step):
        choice, priority, *followers = lines[start : start + step]
        if not choice.startswith("/") or not _PRIORITY.fullmatch(priority):
            raise ValueError("one of its choices has no path or no priority")
        pairs = zip(links, (choice, *followers), strict=True)
        yield from ((link, target) for link, target in pairs if target)


def _read_md5sums(file: Path, findings: list[Finding]) -> dict[str, str]:
    text = optional_text(file)
    matches = _MD5SUMS_LINE.findall(text)
    if len(matches) != len([line for line in text.split("\n") if line]):
        findings.append(damaged_metadata(f"part of {file}", "it is not a digest and a path"))
    return {path: f"md5:{digest}" for digest, path in matches}
