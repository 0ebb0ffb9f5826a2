"""A scan of the inventory: the usable components, and why the rest are unusable."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from composer.findings import Finding
from composer.inventory.candidate import Candidate, ComponentFile, as_component
from composer.inventory.files import describe_faults
from composer.inventory.inventory import Inventory
from composer.inventory.matching import find_matches
from composer.prefix.model import Component
from composer.sources.model import Package, Source
from composer.spec.fields import Output
from composer.versions import dotted, parse_version


@dataclass(frozen=True)
class FoundComponent(Component):
    """A usable candidate. Its `outputs` are those that it can provide, not those that a profile chose."""

    lacks: dict[str, str]
    """The reason for each output that it cannot provide."""


@dataclass(frozen=True)
class UnusableComponent:
    name: str
    version: str | None
    source: str
    packages: list[str]
    reason: str


class ScanResult(NamedTuple):
    components: list[FoundComponent]
    passed_over: list[UnusableComponent]
    findings: list[Finding]


def scan_inventory(inventory: Inventory, names: Iterable[str] | None = None) -> ScanResult:
    """Scan the components in `names`, or all but applications. Candidates are listed best first."""
    recipes = inventory.catalogue.recipes
    names = (recipe.name for recipe in inventory.catalogue.merged) if names is None else names
    selected = [name for name in names if not recipes[name].is_group]
    candidates = [candidate for name in selected for candidate in inventory.candidates(name)]
    candidates = [candidate for candidate in candidates if not _is_misidentified(candidate, candidates)]
    passed_over = [part for candidate in candidates for part in _unusable_parts(candidate)]
    for source in inventory.sources:
        unusable = _unusable_packages(inventory, source, selected)
        passed_over += (entry for entry in unusable if entry.name in selected)
    shown = {package for candidate in candidates for package in candidate.packages}
    return ScanResult(
        [_describe_candidate(candidate) for candidate in candidates if usable_outputs(candidate)],
        sorted(passed_over, key=lambda entry: entry.name),
        [*inventory.findings, *inventory.overlap_findings(lambda package, _: package in shown)],
    )


def usable_outputs(candidate: Candidate) -> list[Output]:
    """Return the usable outputs, up to the last that adds a file: headers alone make no static output."""
    filled = {file.level for file in candidate.all_files if file.real}
    levels = [level for level in candidate.levels if level in filled]
    return levels[-1].implied if levels else []


def _is_misidentified(candidate: Candidate, candidates: Sequence[Candidate]) -> bool:
    """Return True if a candidate's files really belong to another recipe's candidate.

    A plain tree is matched by file name alone, and NVIDIA's OpenCL loader has the same names as any other.
    The files count as NVIDIA's if the tree has a CUDA release.
    """
    if candidate.repository or candidate.cuda:
        return False
    alternatives = [
        other
        for other in candidates
        if other.packages == candidate.packages
        and (other.recipe.cuda is None if candidate.recipe.cuda else other.cuda)
    ]
    theirs = {file.listed for other in alternatives for file in other.all_files}
    return bool(alternatives) and all(file.listed in theirs for file in candidate.all_files)


def _describe_candidate(candidate: Candidate) -> FoundComponent:
    component = as_component(candidate, candidate.packages, usable_outputs(candidate))
    reasons = {level.name: why.reason for level, why in candidate.missing_outputs.items()}
    return FoundComponent(**vars(component), lacks=reasons)


def _unusable_parts(candidate: Candidate) -> Iterator[UnusableComponent]:
    """Yield a candidate's faulty files and missing outputs.

    An output that is simply not installed is reported only if the candidate has no usable output.
    """
    faults: dict[tuple[Package, str], list[ComponentFile]] = defaultdict(list)
    for file in candidate.all_files:
        if file.fault:
            faults[file.package, file.fault].append(file)
    reasons = list(map(describe_faults, faults.values()))
    listed = {file.level for file in candidate.all_files}
    missing = list(candidate.missing_outputs.items())
    missing = [item for item in missing if item[0] in listed] if usable_outputs(candidate) else missing[:1]
    reasons += (f"no {level.name} output: {why.reason}" for level, why in missing if not why.is_fault)
    version = dotted(candidate.version) or None
    packages = sorted(package.name for package in candidate.packages)
    for reason in reasons:
        yield UnusableComponent(candidate.name, version, candidate.source.name, packages, reason)


def _unusable_packages(
    inventory: Inventory, source: Source, selected: Sequence[str]
) -> Iterator[UnusableComponent]:
    def skipped(name: str, package: Package, reason: str) -> UnusableComponent:
        version = dotted(parse_version(package.version)) or None
        return UnusableComponent(name, version, source.name, [package.name], f"{package.name}: {reason}")

    # A system source skips hundreds of unrelated packages, so report only those that match a recipe.
    reasons = dict(source.contents.passed_over)
    for match in find_matches(list(reasons), inventory.catalogue):
        for recipe in (match.owner,) if match.owner else match.shared_with:
            yield skipped(recipe.name, match.package, reasons[match.package])
    # A package can match by name alone: the nvcc wheels for CUDA 11 and 12 contain no nvcc.
    for match in inventory.readable_matches(source):
        name = match.owner.name if match.owner else ""
        if name in selected and not any(found.source is source for found in inventory.candidates(name)):
            yield skipped(name, match.package, f"it has none of {name}'s files")
