"""Candidates from a composed prefix: the components that its manifest lists, with their packages' files.

What composer added, such as wrappers and bundled libraries, is left out. The planner adds it again.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial

from composer.fs import tracked
from composer.fs.sysroot import Sysroot, follow_listed_links
from composer.inventory.candidate import Candidate, ComponentFile, Layout, MissingOutput, Variant
from composer.inventory.files import find_missing_outputs, inspect_files, remove_dev_links
from composer.inventory.matching import FileMatch, declared_output, default_output
from composer.inventory.versions import find_cuda
from composer.layout import LICENCES, MANIFEST, application_directory
from composer.prefix import manifest
from composer.prefix.model import Component, Entry, EntryKind, Plan
from composer.sources.model import ListedFile, Package, Source
from composer.spec.fields import Output, PackageFormat
from composer.spec.recipe import Recipe
from composer.versions import parse_version

_ENTRY_POINT = re.compile(r"import sys; from ([\w.]+) import .*; sys\.exit\(([\w.]+)\(\)\)")


def prefix_candidates(recipe: Recipe, source: Source) -> list[Candidate]:
    plan = _load(source)
    components = (one for one in plan.components if one.name == recipe.name and not recipe.is_group)
    return [_ComponentReader(plan, component, recipe, source).candidate() for component in components]


def installation_paths(package: Package, source: Source, component: str) -> dict[str, str]:
    """Map each of an application's files that holds its directory to the path that it has for that."""
    directory = str(_load(source).prefix / application_directory(component))
    return {file.path: directory for file in package.files if file.is_rewritten}


@lru_cache(maxsize=8)  # a source is equal only to itself, so each build reads the manifest anew
def _load(source: Source) -> Plan:
    tracked.stat(source.path / MANIFEST)
    return manifest.load(source.path)


class _ComponentReader:
    def __init__(self, plan: Plan, component: Component, recipe: Recipe, source: Source) -> None:
        self._plan, self._component, self._recipe, self._source = plan, component, recipe, source
        self._top = f"{application_directory(recipe.name)}/"
        self._own = {path: entry for path, entry in plan.entries.items() if entry.component == recipe.name}
        levels = [level for level in Output if level.name in component.outputs] or [Output.runtime]
        self._highest = levels[-1]
        self._lowest = next((level for level in levels if recipe.outputs[level].files), self._highest)

    def candidate(self) -> Candidate:
        recipe, component = self._recipe, self._component
        files = self._files()
        variant = Variant(files, (component.cuda,) if component.cuda else ())
        missing = find_missing_outputs(variant, recipe)
        for level in Output:
            if level > self._highest and recipe.outputs[level].files:
                missing[level] = MissingOutput(f"that prefix was built without its {level.name} files")
        version = parse_version(component.version or "")
        return Candidate(
            recipe=recipe,
            source=self._source,
            version=version,
            cuda=find_cuda(recipe, version, (), variant),
            repository="",
            packages=tuple(dict.fromkeys(file.package for file in files)),
            all_files=tuple(files),
            missing_outputs=missing,
            layout=self._layout(files) if recipe.application else None,
        )

    def _files(self) -> list[ComponentFile]:
        names = {f"{name} {version}": name for name, version in self._component.package_versions.items()}
        by_package: dict[str, list[FileMatch]] = defaultdict(list)
        for place, path, entry in self._places():
            # A file of a plain tree or an override has no package that a lock could name.
            name = names.get(entry.package) or min(names.values(), default=self._recipe.name)
            is_rewritten = bool(entry.rewrite_to) or entry.kind == EntryKind.TEXT
            # Hashing a toolkit takes seconds. A link's target may have changed since, so that is hashed.
            digest = entry.digest if self._holds_copy(path) else ""
            listed = ListedFile(path, digest, is_rewritten=is_rewritten)
            by_package[name].append(FileMatch(place, self._level(place), listed))
        root, files = Sysroot(self._source.path), list[ComponentFile]()
        licences = [ListedFile(path) for path in self._own if posixpath.dirname(path) == self._licences]
        for name, matches in by_package.items():
            listing = partial(tuple, [*dict.fromkeys(match.file for match in matches), *licences])
            version = self._component.package_versions.get(name, self._component.version or "")
            files += inspect_files(matches, Package(name, version, PackageFormat.PREFIX, root, listing), {})
        return list(remove_dev_links(files, self._recipe))

    @property
    def _licences(self) -> str:
        return f"{LICENCES}/{self._recipe.name}"

    def _holds_copy(self, path: str) -> bool:
        return not os.path.islink(self._source.path / path)

    def _places(self) -> Iterator[tuple[str, str, Entry]]:
        """Yield each place that a package supplied, with the path and the entry of its content."""
        programs = {entry.wraps for entry in self._own.values() if not entry.wraps.startswith(self._top)}
        # An application's library that lib/ has too is kept only there.
        shared = (path for path, target in self._links().items() if not target.startswith(self._top[:-1]))
        for place in (*self._own, *shared):
            if place in programs or place.startswith(("share/composer/", f"{LICENCES}/")):
                continue
            entry = self._plan.entries[place]
            content = self._own.get(path := self._resolve(entry.wraps or place))
            is_rewritten_text = content and content.kind == EntryKind.TEXT and content.package
            if not content or not (content.is_sourced or is_rewritten_text):
                continue
            if content.package or place.startswith(self._top) or not self._is_bundled(place):
                yield place, path, content

    def _is_bundled(self, place: str) -> bool:
        """Tell a bundled library from a file of an exported tree, which names no package either."""
        is_library = place.startswith(("lib/", "libexec/")) and not declared_output(place, self._recipe)
        return bool(self._component.packages) or (is_library and ".so" in place)

    def _level(self, place: str) -> Output:
        if not place.startswith(self._top):
            level = declared_output(place, self._recipe) or default_output(place) or self._lowest
            return min(level, self._highest)
        is_dev = place.endswith((".h", ".a")) and self._recipe.outputs[Output.dev].files
        return max(self._lowest, Output.dev) if is_dev else self._lowest

    def _resolve(self, path: str) -> str:
        def read_link(step: str) -> str:
            entry = self._plan.entries.get(step)
            return entry.value if entry and entry.kind == EntryKind.LINK else ""

        return follow_listed_links(path, read_link) or ""

    def _links(self) -> dict[str, str]:
        """Return the links in an application's directory, each with the path that it points to."""
        entries = self._plan.entries.items() if self._recipe.application else ()
        return {
            path: posixpath.normpath(f"{path}/../{entry.value}")
            for path, entry in entries
            if entry.kind == EntryKind.LINK and path.startswith(self._top)
        }

    def _layout(self, files: list[ComponentFile]) -> Layout:
        assert self._recipe.application
        places = {file.place for file in files}
        wrappers = {path: entry for path, entry in self._own.items() if entry.wraps}
        calls = {path: _ENTRY_POINT.search(entry.value) for path, entry in wrappers.items()}
        versions = self._component.package_versions.items()
        libc = (parse_version(version) for name, version in versions if name in self._recipe.application.libc)
        return Layout(
            links={path: target for path, target in self._links().items() if path not in places},
            origins={path: entry.wraps for path, entry in wrappers.items()},
            entry_points={path: (call[1], call[2]) for path, call in calls.items() if call},
            libc=next(libc, ()),
        )
