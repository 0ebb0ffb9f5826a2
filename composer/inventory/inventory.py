"""List each component's candidates and the files that no recipe claims."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from composer import log
from composer.findings import Finding, Severity, abbreviate_list
from composer.inventory.candidate import Candidate, ComponentFile, Variant
from composer.inventory.files import (
    apply_overrides,
    check_overrides_readable,
    deduplicate_places,
    find_missing_outputs,
    find_overwritten,
    inspect_files,
    remove_dev_links,
)
from composer.inventory.matching import FileMatch, PackageMatch, apply_moves, find_matches
from composer.inventory.unnamed import UnnamedFile, find_unnamed, is_cuda_bundle
from composer.inventory.variants import split_variants
from composer.inventory.versions import declared_cuda, find_cuda, find_version, toolkit_of
from composer.sources.model import Package, Source, damaged_metadata
from composer.spec.catalogue import Catalogue
from composer.spec.facts import toolkit_facts
from composer.spec.fields import PackageFormat, SourceKind
from composer.spec.lock import Lock, LockedComponent
from composer.spec.recipe import Recipe
from composer.versions import Numbers, parse_version

# Headers, programs and libraries, in any directory. Licences and data files are not worth reporting.
_REPORTABLE_FILE = re.compile(r"(include|bin)/.*|.*\.(h|hpp|cuh|a|bc|so(\.[0-9]+)*)")


class Inventory:
    """The candidates that the sources offer. A component's files are inspected only on first use."""

    def __init__(self, sources: Sequence[Source], catalogue: Catalogue) -> None:
        self.sources = tuple(sources)
        self.catalogue = catalogue
        self.findings = list(catalogue.findings)
        self.all_matches: dict[Source, list[PackageMatch]] = {}
        for source in sources:
            self.findings += source.contents.findings
            self.all_matches[source] = list(find_matches(source.contents.packages, catalogue))
        self._readable: dict[PackageMatch, bool] = {}
        # Skip archives: they never overwrite each other, and listing one is as slow as unpacking it.
        installed = (source for source in self.all_matches if source.kind != SourceKind.ARCHIVES)
        matches = (match for source in installed for match in self.readable_matches(source))
        self.overwritten = find_overwritten(match.package for match in matches)
        self._candidates: dict[str, list[Candidate]] = {}
        self._unnamed: dict[PackageMatch, list[UnnamedFile]] = {}
        self._overrides: Mapping[str, Path] = {}
        self._locked: Mapping[str, LockedComponent] = {}

    def readable_matches(self, source: Source) -> list[PackageMatch]:
        """Return the source's matched packages whose files can be listed. This reads every archive."""
        return [match for match in self.all_matches[source] if self.is_readable(match, source)]

    def with_overrides(self, overrides: Mapping[str, Path]) -> "Inventory":
        if not overrides:
            return self
        check_overrides_readable(overrides)
        other = copy(self)
        other._candidates, other._overrides = {}, overrides
        return other

    def with_lock(self, lock: Lock | None) -> "Inventory":
        """Return an inventory whose applications prefer the locked builds of their dependencies."""
        recipes = self.catalogue.recipes
        if not lock or not any(name in recipes and recipes[name].application for name in lock.components):
            return self
        other = copy(self)
        other._candidates, other._locked = {}, lock.components
        return other

    def candidates(self, component: str) -> list[Candidate]:
        """Return the component's candidates, best first: earlier sources win, then newer versions."""
        if component not in self._candidates:
            recipe = self.catalogue.recipes[component]
            self._candidates[component] = [
                apply_overrides(candidate, self._overrides)
                for source in self.sources
                for candidate in self._candidates_in(source, recipe)
            ]
            for candidate in self._candidates[component]:
                missing = candidate.missing_outputs.items()
                reasons = (f"; no {level.name} output: {why.reason}" for level, why in missing)
                log.debug("found %s%s", candidate, "".join(reasons))
        return self._candidates[component]

    def overlap_findings(self, matters: Callable[[Package, str], bool]) -> Iterator[Finding]:
        """Report whose file is on disk where two packages list one path, if that `matters` for either."""
        for loser, paths in self.overwritten.items():
            by_winner: dict[Package, list[str]] = defaultdict(list)
            for path, winner in paths.items():
                if matters(loser, path) or matters(winner, path):
                    by_winner[winner].append(os.path.basename(path))
            for winner, names in by_winner.items():
                message = f"{winner} and {loser} both list {abbreviate_list(names, 2)}"
                yield Finding("packages-overlap", "note", f"{message}; on disk is {winner.name}'s")

    def is_readable(self, match: PackageMatch, source: Source) -> bool:
        if match not in self._readable:
            try:
                self._readable[match] = bool(match.package.files)
                self.findings += match.package.findings
            except (OSError, ValueError) as error:
                self._readable[match] = False
                self.findings.append(damaged_metadata(f"{match.package} in {source.name}", error))
        return self._readable[match]

    def unnamed_files(self, match: PackageMatch) -> list[UnnamedFile]:
        if match not in self._unnamed:
            self._unnamed[match] = find_unnamed(match) if is_cuda_bundle(match) else []
        return self._unnamed[match]

    def _inspect_unnamed(self, recipe: Recipe, matches: Sequence[PackageMatch]) -> list[ComponentFile]:
        files: list[ComponentFile] = []
        for match in matches:
            own = (file for file in self.unnamed_files(match) if file.owner is recipe)
            taken = [FileMatch(file.place, file.level, file.listed) for file in own if file.level]
            files += (file._replace(is_unnamed=True) for file in inspect_files(taken, match.package, {}))
        return deduplicate_places(list(remove_dev_links(files, recipe)))

    def _candidates_in(self, source: Source, recipe: Recipe) -> list[Candidate]:
        if source.kind == SourceKind.PREFIX:
            from composer.inventory.prefixes import prefix_candidates

            return prefix_candidates(recipe, source)
        if recipe.application:
            from composer.inventory.applications import application_candidates

            context = self.sources, self.catalogue, self._locked.get(recipe.name), self.findings
            return sorted(
                application_candidates(recipe, source, *context), key=attrgetter("version"), reverse=True
            )
        named = (match for match in self.all_matches[source] if recipe in match.recipes)
        matches = [match for match in named if self.is_readable(match, source)]
        packages = {match.package for match in matches}
        groups = _group_split_packages(matches, recipe)
        found = [
            candidate
            for group in groups
            for candidate in self._candidates_of(source, recipe, group, packages)
        ]
        return sorted(found, key=lambda candidate: (candidate.version, candidate.cuda), reverse=True)

    def _candidates_of(
        self, source: Source, recipe: Recipe, matches: list[PackageMatch], same_component: set[Package]
    ) -> Iterator[Candidate]:
        listed: list[ComponentFile] = []
        for match in matches:
            # A file that another component overwrote stays usable: CUPTI and the sanitizer each ship
            # their own copy of the same generated headers, and either works.
            winners = self.overwritten.get(match.package, {})
            overwritten = {path: str(winner) for path, winner in winners.items() if winner in same_component}
            listed += inspect_files(match.file_matches(recipe), match.package, overwritten)
        providers = {file.package for file in listed}
        matches = [match for match in matches if match.package in providers]
        for variant in split_variants(listed, recipe):
            if _is_stray_variant(variant, matches, recipe):
                continue
            version = find_version(recipe, matches, variant.files)
            yield Candidate(
                recipe=recipe,
                source=source,
                version=version,
                cuda=find_cuda(recipe, version, matches, variant),
                repository=matches[0].repository,
                packages=tuple(match.package for match in matches),
                all_files=tuple(variant.files),
                missing_outputs=find_missing_outputs(variant, recipe),
                read_unnamed=partial(self._inspect_unnamed, recipe, matches),
            )


def _group_split_packages(matches: Sequence[PackageMatch], recipe: Recipe) -> list[list[PackageMatch]]:
    """Group the split packages of each build: runtime with dev, conda's twins, one toolkit's parts."""
    by_build: dict[tuple[PackageFormat, Numbers, Numbers], list[PackageMatch]] = defaultdict(list)
    for match in matches:
        if match.owner is recipe:
            version = parse_version(match.package.version)
            by_build[match.package.format, version, declared_cuda(match)[:1]].append(match)
    groups = list(by_build.values())
    for match in matches:
        if match.owner is not recipe:
            same_toolkit = [group for group in groups if _is_same_toolkit(match, group)]
            for group in same_toolkit:
                group.append(match)
            if not same_toolkit:
                groups.append([match])
    return groups


def _is_same_toolkit(match: PackageMatch, group: Sequence[PackageMatch]) -> bool:
    """Return True if a shared package comes from the same toolkit as `group`."""
    if not match.repository or match.repository != group[0].repository:
        return False
    if any(other.package.name == match.package.name for other in group):
        return False  # two versions of one archive, side by side
    package_toolkit, group_toolkit = toolkit_of(match), toolkit_of(group[0])
    common = min(len(package_toolkit), len(group_toolkit))
    return package_toolkit[:common] == group_toolkit[:common]


def _is_stray_variant(variant: Variant, matches: Sequence[PackageMatch], recipe: Recipe) -> bool:
    """Return True if the variant is a few files in another component's package, like nvcc's link.stub."""
    if any(match.owner in (recipe, None) for match in matches):
        return False
    required = [globs for output in recipe.outputs.values() for globs in output.required]
    return not any(file.place in globs for file in variant.files for globs in required)


class UnclaimedFile(NamedTuple):
    source: Source
    package: Package
    path: str
    """The path as the package lists it."""
    reason: str
    """The reason that a recipe's [ignore] table gives, or empty if there is none."""


def find_unclaimed(
    inventory: Inventory,
    components: Collection[str] | None = None,
    packages: Collection[Package] | None = None,
) -> list[UnclaimedFile]:
    """Return each header, library or program of a matched package or a toolkit that no output includes.

    `components` limits the search to the files that would be theirs, and `packages` to those packages.
    """
    return [
        UnclaimedFile(source, match.package, path, reason)
        for source, matches in inventory.all_matches.items()
        for match in matches
        if packages is None or match.package in packages
        if components is None or is_cuda_bundle(match) or (match.owner and match.owner.name in components)
        if inventory.is_readable(match, source)
        for path, reason in _unclaimed_paths(inventory, match, components)
        if not (match.package.on_disk and os.path.isdir(match.package.root.resolve(path) or ""))
    ]


def unclaimed_findings(files: Iterable[UnclaimedFile], severity: Severity, hint: str) -> Iterator[Finding]:
    """Yield a finding for each package with files that no output claims and no [ignore] entry explains."""
    by_package: dict[str, list[str]] = defaultdict(list)
    for file in files:
        if not file.reason:
            by_package[f"{file.package} in {file.source.name}"].append(file.path)
    for package, paths in by_package.items():
        message = f"no output claims {abbreviate_list(paths)} of {package}"
        yield Finding("file-unclaimed", severity, message, hint)


def _unclaimed_paths(
    inventory: Inventory, match: PackageMatch, components: Collection[str] | None
) -> Iterator[tuple[str, str]]:
    if is_cuda_bundle(match):
        for place, listed, owner, level, reason in inventory.unnamed_files(match):
            is_wanted = components is None or (owner.name if owner else toolkit_facts().runtime) in components
            if is_wanted and not level and _REPORTABLE_FILE.fullmatch(place):
                yield listed.path, reason
        return
    claimed = {file_match.file.path for recipe in match.recipes for file_match in match.file_matches(recipe)}
    for place, file in match.placed_files:
        if file.path in claimed or not _REPORTABLE_FILE.fullmatch(place):
            continue
        reasons = (match.reason_to_ignore(apply_moves(place, recipe), recipe) for recipe in match.recipes)
        yield file.path, next(filter(None, reasons), "")
