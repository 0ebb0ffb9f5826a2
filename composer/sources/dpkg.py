"""Packages in a dpkg database, under any root."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from composer.findings import Finding
from composer.sources import pacman, relations, rpm
from composer.sources.dpkg_lists import FileLists
from composer.sources.model import Package, SourceContents, damaged_metadata
from composer.sources.root import Sysroot
from composer.sources.system import PackageDatabase, read_text

_DATABASE = "var/lib/dpkg"
# The last word of Status. The first is only the selection state: a held package is still usable.
_ON_DISK_STATES = {"installed", "unpacked", "half-configured", "triggers-awaited", "triggers-pending"}
_PRESENT_STATES = _ON_DISK_STATES | {"half-installed"}
_KNOWN_STATES = _PRESENT_STATES | {"not-installed", "config-files"}
# A line that neither starts a field nor continues one gives an empty name.
_FIELD = re.compile(r"\n(?:([!-9;-~]+):[ \t]*(.*)|\S)")
_RESTORE_HINT = "restore the entry from status-old, or from /var/backups"


def detect(path: Path) -> bool:
    status = Sysroot(path, confined=True).resolve(f"{_DATABASE}/status")
    # On other distributions, dpkg may be installed as a tool, with an empty database.
    return status is not None and (
        os.path.getsize(status) > 0 or not (rpm.detect(path) or pacman.detect(path))
    )


def read(path: Path) -> SourceContents:
    root = Sysroot(path, confined=True)
    directory = Path(root.resolve(_DATABASE) or root.host_path(_DATABASE))
    status = Path(root.resolve(f"{_DATABASE}/status") or directory / "status")
    database = PackageDatabase(root, "deb")
    lists = FileLists(directory, database.findings)
    for fields in _read_status(status, database.findings):
        if (state := _install_state(fields)) in _PRESENT_STATES:
            name, version = fields["Package"].strip(), fields["Version"].strip()
            architecture = fields.get("Architecture", "all").strip()
            view, related = root.view(), partial(relations.deb_relations, fields)
            damage: list[Finding] = []
            files = partial(lists.files, name, architecture, view, damage)
            package = Package(name, version, "deb", view, files, read_relations=related, findings=damage)
            skip_reason = "" if state in _ON_DISK_STATES else "dpkg did not finish installing it"
            database.add(package, architecture, skip_reason)
    return database.contents(lists.owned_paths, ("apt-get", "install"))


def parse_stanzas(text: str) -> Iterator[dict[str, str]]:
    """Yield the stanzas of a Debian control file, with only the first line of each field."""
    for stanza in text.split("\n\n"):
        lines = (line.partition(":") for line in stanza.split("\n") if line[:1].strip())
        if fields := {key: value.strip() for key, _, value in lines}:
            yield fields


def _read_status(status: Path, findings: list[Finding]) -> Iterator[dict[str, str]]:
    """Yield the valid stanzas of the status file, and report the others in `findings`."""
    *complete, last = read_text(status).split("\n\n")
    for index, stanza in enumerate((*complete, last)):
        pairs = _FIELD.findall(f"\n{stanza}")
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
            findings.append(
                damaged_metadata(f"entry {names or index + 1} of {status}", problem, _RESTORE_HINT)
            )


def _stanza_problem(fields: dict[str, str]) -> str:
    state = _install_state(fields)
    if not fields.get("Package"):
        return "it names no package"
    if state not in _KNOWN_STATES:
        return "it has no known Status"
    return "it has no Version" if state in _PRESENT_STATES and not fields.get("Version") else ""


def _install_state(fields: dict[str, str]) -> str:
    return fields.get("Status", "").rstrip().rpartition(" ")[2]
