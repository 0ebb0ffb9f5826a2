"""dpkg's diversions and alternatives, which give a file another name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from composer import inputs
from composer.findings import Finding
from composer.sources.model import damaged_metadata
from composer.sources.system import read_text

_DIVERSION = re.compile(r"^/+([^\0\n]*)\n/+([^\0\n]*)\n([^\0\s/]+)\n", re.MULTILINE)
_PRIORITY = re.compile(r"-?[0-9]+")


class Diversion(NamedTuple):
    target: str
    """The path where the file is installed instead, for every package but the diverter."""
    diverter: str


def read_diversions(database: Path, findings: list[Finding]) -> dict[str, Diversion]:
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
    return {path: Diversion(target, package) for path, target, package in _DIVERSION.findall(text)}


def read_alternatives(database: Path, findings: list[Finding]) -> dict[str, list[str]]:
    """Map each file that is registered as an alternative to the links it gets when selected."""
    names = defaultdict(list)
    for group in inputs.glob(database, "alternatives/*"):
        try:
            links = [] if group.suffix == ".dpkg-tmp" else list(_parse_link_group(read_text(group)))
        except (OSError, ValueError) as error:
            findings.append(
                damaged_metadata(group, error, "delete it, and reinstall the packages that provide it")
            )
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
        yield from (
            (link, target) for link, target in zip(links, (choice, *followers), strict=True) if target
        )
