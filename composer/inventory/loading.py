"""Open a profile's sources as an inventory."""

import os
from collections.abc import Iterator
from dataclasses import replace

from composer import log
from composer.errors import ComposerError, InvalidInput
from composer.findings import Finding
from composer.fs import tracked
from composer.inventory.inventory import Inventory
from composer.inventory.matching import find_matches
from composer.inventory.versions import declared_cuda
from composer.layout import is_prefix
from composer.project.environment import default_sources
from composer.project.packages import fetch_command
from composer.sources.detect import load_reader, open_source
from composer.sources.model import Package, Source, SourceContents
from composer.spec.catalogue import Catalogue, load_catalogue
from composer.spec.fields import PackageFormat, SourceKind
from composer.spec.profile import Profile, SourceSpec
from composer.versions import parse_version


def load_inventory(profile: Profile) -> Inventory:
    catalogue = load_catalogue(profile.recipe_directories, profile.tools)
    tracked.track_packages(globs=catalogue.wheel_globs)
    has_packages = profile.packages is not None and tracked.is_dir(profile.packages)
    if profile.sources is None:
        sources = list(open_default_sources())
    else:
        sources = [_open_named_source(spec, profile, has_packages) for spec in profile.sources]
    if has_packages and profile.packages and profile.packages not in (source.path for source in sources):
        contents = load_reader(SourceKind.ARCHIVES).read(profile.packages)
        sources.append(Source(profile.packages_name, SourceKind.ARCHIVES, profile.packages, contents))
    inventory = Inventory([_without_duplicate_builds(source, catalogue) for source in sources], catalogue)
    for source, matches in inventory.all_matches.items():
        counts = len(source.contents.packages), len(matches)
        log.debug("read the source %s (%s): %d packages, %d with a recipe", source.path, source.kind, *counts)
        for package, reason in source.contents.passed_over:
            log.debug("skipped %s in %s: %s", package, source.name, reason)
    return inventory


def _open_named_source(spec: SourceSpec, profile: Profile, has_packages: bool) -> Source:
    """Open a source. One that is not there yet, as the venv of a new clone, is empty if `fetch` stands in."""
    if tracked.exists(spec.path) or os.path.lexists(spec.path):
        return open_source(spec)
    if has_packages or profile.is_fetching:
        finding = Finding(
            "source-absent", "note", f"the source {spec.name} does not exist, and counts as empty"
        )
        return Source(spec.name, None, spec.path, SourceContents((), findings=(finding,)))
    if profile.packages is None:
        return open_source(spec)
    try:
        return open_source(spec)
    except InvalidInput as error:
        is_locked = profile.lock_path is not None and os.path.exists(profile.lock_path)
        may_stand_in = spec.path.name == ".venv" and not any(one.source for one in profile.requests)
        error.fetch = fetch_command(profile) if is_locked or may_stand_in else ""
        raise


def open_default_sources() -> Iterator[Source]:
    opened = set()
    for spec in default_sources():
        if (real := tracked.realpath(spec.path)) in opened or is_prefix(spec.path):
            continue
        try:
            yield open_source(spec)
        except InvalidInput as error:
            # The user did not name this location, so it may hold no packages.
            log.debug("skipped a default source: %s", error)
            continue
        except ComposerError as error:
            finding = Finding("source-unreadable", "warning", error.message, error.hint)
            yield Source(
                spec.name,
                SourceKind(spec.kind) if spec.kind else None,
                spec.path,
                SourceContents((), findings=(finding,)),
            )
        opened.add(real)


def _without_duplicate_builds(source: Source, catalogue: Catalogue) -> Source:
    """Keep one build of each version: a directory of archives, unlike an installation, may hold several."""
    if source.kind != SourceKind.ARCHIVES:
        return source
    from composer.sources.archives.source import ArchiveRoot

    first: dict[object, Package] = {}
    duplicates = {}
    for match in find_matches(source.contents.packages, catalogue):
        package = match.package
        # A wheel's CUDA is in its name or its version, and finding it by path would mean reading the file.
        cuda = () if package.format == PackageFormat.WHEEL else declared_cuda(match)[:1]
        build = package.format, package.name, parse_version(package.version), cuda
        newest = first.setdefault(build, package)
        if newest is not package and isinstance(newest.root, ArchiveRoot):
            duplicates[package] = f"{newest.root.archive.path.name} is another build of that version"
    packages = tuple(package for package in source.contents.packages if package not in duplicates)
    skipped = (*source.contents.passed_over, *duplicates.items())
    return replace(source, contents=replace(source.contents, packages=packages, passed_over=skipped))
