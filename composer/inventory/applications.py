"""Candidates of applications: the components that keep their packages' own layout, in opt/NAME.

A compiler, CMake or MPI finds its other files relative to itself, so it cannot be merged file by file.
Its outputs only say which of its programs, libraries and headers the rest of the prefix gets too.
"""

import os
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence

from composer.findings import Finding, abbreviate_list
from composer.fs import tracked
from composer.fs.files import with_parents
from composer.fs.sysroot import follow_listed_links
from composer.inventory.candidate import Candidate, ComponentFile, Layout, MissingOutput, Variant
from composer.inventory.closure import PackageClosure, PackagePool, pool_for
from composer.inventory.files import find_missing_outputs, remove_dev_links
from composer.inventory.matching import apply_moves, declared_output, standard_place
from composer.layout import application_directory, is_plain_path
from composer.sources.archives.source import ArchiveRoot
from composer.sources.metadata import conda_entry_points
from composer.sources.model import ListedFile, Package, Source, damaged_metadata
from composer.spec.catalogue import Catalogue
from composer.spec.facts import application_facts
from composer.spec.fields import DISTRO_FORMATS, Output, PackageFormat
from composer.spec.lock import LockedComponent
from composer.spec.recipe import Packaging, Recipe
from composer.versions import dotted, parse_version

# A Python package's programs: where pip installs them, and where a wheel and a conda package have them.
_SCRIPTS = re.compile(r"^(?:(?:\.\./)+bin|[^/]+\.data/scripts|python-scripts)/")


def application_candidates(
    recipe: Recipe,
    source: Source,
    sources: Sequence[Source],
    catalogue: Catalogue,
    locked: LockedComponent | None,
    findings: list[Finding],
) -> Iterator[Candidate]:
    """Yield a candidate for each version of the recipe's packages. Damaged ones go to `findings`."""
    for repository, packaging in recipe.packages.items():
        package_format = catalogue.repositories[repository].format
        by_version: dict[str, dict[str, list[Package]]] = defaultdict(lambda: defaultdict(list))
        for package in source.contents.packages:
            if package.format == package_format and package.name in packaging.match:
                by_version[package.version][package.name].append(package)
        for builds in by_version.values():
            pool = PackagePool(pool_for(source, sources, package_format), catalogue, locked)
            named = [pool.best_build(builds[name]) for name in sorted(builds)]
            try:
                yield _candidate(recipe, source, repository, *_complete_tree(recipe, packaging, pool, named))
            except (OSError, ValueError) as error:
                findings.append(damaged_metadata(f"{named[0]} in {source.name}", error))


def _complete_tree(
    recipe: Recipe, packaging: Packaging, pool: PackagePool, named: list[Package]
) -> tuple[PackageClosure, "_Tree"]:
    """Follow a tool's programs that are links into other packages, as Debian's python3 is into python3.11."""
    while True:
        closure = pool.closure(named, packaging)
        tree = _Tree(recipe, closure)
        is_open = recipe.is_tool and tree.missing_programs and named[0].format in DISTRO_FORMATS
        others = pool.dependencies_of(closure.own) if is_open else ()
        if not (owners := [package for package in others if tree.would_complete(package)]):
            return closure, tree
        named = [*named, *owners]


def _candidate(
    recipe: Recipe, source: Source, repository: str, closure: PackageClosure, tree: "_Tree"
) -> Candidate:
    assert recipe.application
    packages = (*closure.own, *closure.others)
    exported, origins = tree.exports(closure.own)
    entry_points = {}
    if python := tree.python():
        for name, target in (item for one in closure.own for item in conda_entry_points(one).items()):
            if level := declared_output(place := f"bin/{name}", recipe):
                origins[place], entry_points[place] = python.place, target
                exported.append(
                    python._replace(
                        place=place, level=level, listed=python.listed._replace(is_generated=True)
                    )
                )
    missing = find_missing_outputs(Variant(exported), recipe)
    if not exported:
        missing[tree.level] = MissingOutput("it has no program")
    if closure.missing:
        advice = "" if packages[0].format == PackageFormat.CONDA else ', which "/" among the sources may have'
        names = abbreviate_list(closure.missing, 12)
        missing[tree.level] = MissingOutput(f"it lacks its dependencies {names}{advice}")
    libc = (package for package in packages if package.name in recipe.application.libc)
    return Candidate(
        recipe=recipe,
        source=source,
        version=parse_version(packages[0].version),
        cuda=(),
        repository=repository,
        packages=packages,
        all_files=(*exported, *tree.files.values()),
        missing_outputs=missing,
        layout=Layout(
            tree.links, origins, entry_points, next((parse_version(one.version) for one in libc), ())
        ),
    )


class _Tree:
    """The files and links of some packages, by their paths in the prefix."""

    def __init__(self, recipe: Recipe, closure: PackageClosure) -> None:
        self._recipe, self._top = recipe, application_directory(recipe.name)
        self.level = min(level for level, output in recipe.outputs.items() if output.files)
        self.files: dict[str, ComponentFile] = {}
        self.links: dict[str, str] = {}
        """Each link, with the path that it points to."""
        self._paths: dict[Package, list[str]] = defaultdict(list)
        self._omitted = [application_facts().omit, *(globs for globs, _ in recipe.ignored)]
        pythons = (one.version for one in (*closure.own, *closure.others) if one.name == "python")
        self._python = dotted(parse_version(next(pythons, ""))[:2])
        for package in closure.own:
            self._add(package)
        self._omitted.append(application_facts().omit_from_dependencies)
        for package in closure.others:
            self._add(package)
        # A system lists directories too, and one of those may be a link, as /lib is.
        for directory in with_parents(posixpath.dirname(path) for path in (*self.files, *self.links)):
            self.links.pop(directory, None)
            self.files.pop(directory, None)
        if closure.own[0].format in DISTRO_FORMATS:
            self.links[f"{self._top}/usr"] = self._top
        present = with_parents(self.files)
        programs = (path for path in self.links if posixpath.dirname(path) == f"{self._top}/bin")
        self.missing_programs = set(map(self._resolve, programs)) - present - {""}
        self.links = {path: to for path, to in self.links.items() if self._resolve(path) in present}

    def exports(self, packages: Sequence[Package]) -> tuple[list[ComponentFile], dict[str, str]]:
        """Return the files that the recipe's outputs name, and the path that each place stands for."""
        origins: dict[str, str] = {}
        exported = []
        for path in sorted((path for one in packages for path in self._paths[one]), key=self._preference):
            place = self._place(path)
            level = declared_output(place, self._recipe) if place and place not in origins else None
            if level and (file := self.files.get(self._resolve(path))):
                origins[place] = path
                exported.append(file._replace(place=place, level=level))
        return list(remove_dev_links(exported, self._recipe)), origins

    def would_complete(self, package: Package) -> bool:
        return any(self._path_of(file.path) in self.missing_programs for file in package.files)

    def python(self) -> ComponentFile | None:
        return self.files.get(self._resolve(f"{self._top}/bin/python3"))

    def _preference(self, path: str) -> tuple[bool, int, str]:
        """Rank the paths for one place. A wheel's own program beats the launcher that pip wrote for it."""
        is_launcher = path in self.files and self.files[path].listed.path.startswith("../")
        return is_launcher, path.count("/"), path

    def _place(self, path: str) -> str:
        place = standard_place(path.removeprefix(f"{self._top}/"))
        return apply_moves(place, self._recipe) if place else ""

    def _resolve(self, path: str) -> str:
        return (
            follow_listed_links(path, lambda step: f"/{self.links[step]}" if step in self.links else "") or ""
        )

    def _path_of(self, listed: str) -> str:
        """Return where a listed path goes. /usr is left out, so that bin/ is always at the top."""
        inside = _SCRIPTS.sub("bin/", listed.lstrip("/")).removeprefix("usr/")
        if inside.startswith("site-packages/"):  # in the file of a noarch conda package
            inside = f"lib/python{self._python}/{inside}"
        is_wanted = is_plain_path(inside) and not any(inside in globs for globs in self._omitted)
        return f"{self._top}/{inside}" if is_wanted else ""

    def _add(self, package: Package) -> None:
        for listed, target in _listing(package):
            path = self._path_of(listed.path)
            if not path or path in self.files or path in self.links:
                continue
            if target:
                beside = posixpath.join("/", posixpath.dirname(listed.path), target)
                self.links[path] = self._path_of(posixpath.normpath(beside))
            elif file := self._file(path, package, listed):
                self.files[path] = file
            self._paths[package].append(path)

    def _file(self, path: str, package: Package, listed: ListedFile) -> ComponentFile | None:
        real = package.root.resolve(listed.path) if package.on_disk else package.root.host_path(listed.path)
        if real and package.on_disk and os.path.isdir(real):
            return None
        level = self.level
        if level < Output.dev and path.endswith((".h", ".a")) and self._recipe.outputs[Output.dev].files:
            level = Output.dev
        if not real or (package.on_disk and not os.access(real, os.R_OK)):
            return ComponentFile(path, level, package, listed, "", "cannot be read" if real else "is gone")
        return ComponentFile(path, level, package, listed, real)


def _listing(package: Package) -> Iterator[tuple[ListedFile, str]]:
    """Yield each listed file, with its target if it is a link."""
    root, files = package.root, package.files
    if isinstance(root, ArchiveRoot):
        members = root.archive.members
        yield from ((file, "") for file in files if file.digest)
        yield from ((ListedFile(path), member.target) for path, member in members.items() if member.target)
        return
    for file in files:
        location = root.redirection(file.path) or root.locate(file.path)
        status = tracked.lstat(location) if location else None
        yield file, os.readlink(location) if location and status and stat.S_ISLNK(status.st_mode) else ""
