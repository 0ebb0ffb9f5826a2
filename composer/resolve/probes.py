"""Read versions from files, using the probes that recipes define."""

import mmap
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from composer.elf.facts import file_identity, read_elf
from composer.elf.symbols import imported_names
from composer.spec.probe import Probe
from composer.spec.versions import Numbers, parse_version


def probe_version(probes: Iterable[Probe], files: Sequence[tuple[str, str]]) -> Numbers:
    """Return the first version found in `files`, which are (place, real path) pairs."""
    for version_probe in probes:
        for real in dict.fromkeys(real for place, real in files if place in version_probe.files):
            try:
                if version := _run_probe(version_probe, real, file_identity(real)):
                    return version
            except (OSError, ValueError):
                continue  # an empty or unreadable file has no version
    return ()


@lru_cache(maxsize=256)  # every component of a bundle probes the same large file
def _run_probe(probe: Probe, real: str, _identity: object) -> Numbers:
    if probe.kind == "macros":
        return _version_from_macros(probe, real)
    regex = re.compile(probe.pattern.encode())
    if probe.kind == "text":
        with open(real, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return _version_from_match(regex.search(text))
    return max(
        (_version_from_match(regex.search(os.fsencode(name))) for name in _names_to_probe(probe.kind, real)),
        default=(),
    )


def _names_to_probe(kind: str, real: str) -> Iterator[str]:
    if kind == "name":
        yield os.path.basename(real)
    elif kind == "imports":
        yield from imported_names(real)
    elif facts := read_elf(real):
        yield from (facts.soname, *facts.needed)


def _version_from_match(found: re.Match[bytes] | None) -> Numbers:
    return parse_version(os.fsdecode(b".".join(filter(None, found.groups())))) if found else ()


def _version_from_macros(probe: Probe, real: str) -> Numbers:
    with open(real, encoding="latin-1") as stream:
        defined = dict(re.findall(r"#[ \t]*define[ \t]+(\w+)[ \t]+\(?([0-9]{1,18})\b", stream.read()))
    if probe.macros[0] not in defined:
        return ()
    values = [int(defined[macro]) for macro in probe.macros if macro in defined]
    if not probe.divisors:
        return tuple(values)
    parts, rest = [], values[0]
    for divisor in probe.divisors:
        part, rest = divmod(rest, divisor)
        parts.append(part)
    return tuple(parts)
