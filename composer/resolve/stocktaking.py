"""Load a profile's recipes and sources into an inventory."""

from collections.abc import Iterator
from dataclasses import replace

from composer import inputs
from composer.errors import ComposerError, InvalidInput
from composer.findings import Finding
from composer.resolve import identity
from composer.resolve.claims import find_matches
from composer.resolve.inventory import Inventory
from composer.sources.kinds import open_source
from composer.sources.model import Package, Source, SourceContents
from composer.sources.usual import default_sources
from composer.spec.catalogue import Catalogue, load_catalogue
from composer.spec.profile import Profile
from composer.spec.versions import parse_version


def load_inventory(profile: Profile) -> Inventory:
    catalogue = load_catalogue(profile.recipe_directories)
    sources = open_default_sources() if profile.sources is None else map(open_source, profile.sources)
    return Inventory([_without_duplicate_builds(source, catalogue) for source in sources], catalogue)


def open_default_sources() -> Iterator[Source]:
    opened = set()
    for spec in default_sources():
        if (real := inputs.realpath(spec.path)) in opened:
            continue
        try:
            yield open_source(spec)
        except InvalidInput:
            continue  # the user did not name this location, so it may hold no packages
        except ComposerError as error:
            finding = Finding("source-unreadable", "warning", error.message, error.hint)
            yield Source(spec.name, spec.kind, spec.path, SourceContents((), findings=(finding,)))
        opened.add(real)


def _without_duplicate_builds(source: Source, catalogue: Catalogue) -> Source:
    """Keep one build of each version: a directory of archives, unlike an installation, may hold several."""
    if source.kind != "archives":
        return source
    from composer.sources.archives.shelf import ArchiveRoot

    first: dict[object, Package] = {}
    duplicates = {}
    for match in find_matches(source.contents.packages, catalogue):
        package = match.package
        # A wheel's CUDA is in its name or its version, and finding it by path would mean reading the file.
        cuda = () if package.format == "wheel" else identity.declared_cuda(match)[:1]
        newest = first.setdefault(
            (package.format, package.name, parse_version(package.version), cuda), package
        )
        if newest is not package and isinstance(newest.root, ArchiveRoot):
            duplicates[package] = f"{newest.root.archive.path.name} is another build of that version"
    packages = tuple(package for package in source.contents.packages if package not in duplicates)
    skipped = (*source.contents.passed_over, *duplicates.items())
    return replace(source, contents=replace(source.contents, packages=packages, passed_over=skipped))
