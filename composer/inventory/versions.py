"""Detect a candidate's version and the CUDA it was built for."""

import mmap
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from composer.elf.reader import file_identity, read_elf
from composer.elf.symbols import imported_names
from composer.inventory.candidate import ComponentFile, Variant
from composer.inventory.matching import PackageMatch
from composer.spec.fields import Output, Probe, ProbeKind
from composer.spec.recipe import CudaBinding, Recipe, Relation
from composer.versions import Numbers, parse_version


def declared_cuda(match: PackageMatch) -> Numbers:
    """Return the CUDA version in the package's metadata. Nothing else tells cuDNN or NCCL builds apart."""
    package = match.package
    if not match.repository:
        return ()
    for field, pattern in match.catalogue.repositories[match.repository].cuda_patterns:
        if field == "path":
            texts: Sequence[str] = [file.path for _, file in match.placed_files[:20]]
        else:
            texts = {"name": [package.name], "version": [package.version], "depends": package.depends}[field]
        for text in texts:
            if found := re.search(pattern, text):
                return parse_version(".".join(filter(None, found.groups())))
    return ()


def toolkit_of(match: PackageMatch) -> Numbers:
    """Return the CUDA major or release that a package is part of, according to its metadata."""
    if match.owner and match.owner.is_release:
        return parse_version(match.package.version)[: 2 if match.owner.sets_release else 1]
    return declared_cuda(match)


def find_version(recipe: Recipe, matches: Sequence[PackageMatch], files: Sequence[ComponentFile]) -> Numbers:
    first = matches[0]
    listed = parse_version(first.package.version) if first.repository else ()
    if first.owner is recipe or (first.owner and first.owner.is_release and recipe.is_release):
        return listed
    # The version of a package that holds many components is not this one's.
    if found := probe_version(recipe.version_probes, usable_paths(files)):
        return found
    if recipe.is_release:
        return _bundle_release(matches) or listed
    return () if recipe.version_probes else listed


def find_cuda(recipe: Recipe, version: Numbers, matches: Sequence[PackageMatch], variant: Variant) -> Numbers:
    if recipe.cuda is None:
        return ()
    # Some evidence costs reading a large file, so stop as soon as enough is known.
    parts = 2 if any(need.match == Relation.AT_LEAST_RELEASE for need in recipe.needs(Output.static)) else 1
    known: Numbers = ()
    for evidence in _cuda_evidence(recipe, recipe.cuda, version, matches, variant):
        if len(evidence) > len(known) and evidence[: len(known)] == known:
            known = evidence[:2]
        if len(known) >= parts:
            break
    return known


def _cuda_evidence(
    recipe: Recipe, binding: CudaBinding, version: Numbers, matches: Sequence[PackageMatch], variant: Variant
) -> Iterator[Numbers]:
    """Yield CUDA versions, from the most to the least trustworthy."""
    if binding.is_release:
        yield version
    yield variant.cuda
    yield from map(declared_cuda, matches)
    yield probe_version(binding.probes, usable_paths(variant.files))
    if binding.since:
        # A package of CCCL has the toolkit's version, and only its headers have CCCL's own.
        on_disk = all(match.package.on_disk for match in matches)
        own = probe_version(recipe.version_probes, usable_paths(variant.files)) if on_disk else ()
        yield binding.release_of(own or version)
    yield _bundle_release(matches)


def _bundle_release(matches: Sequence[PackageMatch]) -> Numbers:
    files = [file for match in matches for file in match.release_files]
    return probe_version(matches[0].catalogue.release_probes, files) if matches else ()


def usable_paths(files: Sequence[ComponentFile]) -> list[tuple[str, str]]:
    return [(file.place, file.real) for file in files if file.real]


def probe_version(probes: Iterable[Probe], files: Sequence[tuple[str, str]]) -> Numbers:
    """Return the first version found in `files`, which are (place, real path) pairs."""
    for probe in probes:
        for real in dict.fromkeys(real for place, real in files if place in probe.files):
            try:
                if version := _run_probe(probe, real, file_identity(real)):
                    return version
            except (OSError, ValueError):
                continue  # an empty or unreadable file has no version
    return ()


@lru_cache(maxsize=256)  # every component of a bundle probes the same large file
def _run_probe(probe: Probe, real: str, _identity: object) -> Numbers:
    if probe.kind == ProbeKind.MACROS:
        return _version_from_macros(probe, real)
    regex = re.compile(probe.pattern.encode())
    if probe.kind == ProbeKind.TEXT:
        with open(real, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return _version_from_match(regex.search(text))
    names = map(os.fsencode, _names_to_probe(probe.kind, real))
    return max((_version_from_match(regex.search(name)) for name in names), default=())


def _names_to_probe(kind: ProbeKind, real: str) -> Iterator[str]:
    if kind == ProbeKind.NAME:
        yield os.path.basename(real)
    elif kind == ProbeKind.IMPORTS:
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
