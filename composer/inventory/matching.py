"""Match packages to recipes, and each of their files to an output and a place.

A *place* is a path in the prefix. Recipes refer only to places, so they need not know whether a header
is in nvidia/cu13/include, targets/x86_64-linux/include or usr/include/x86_64-linux-gnu.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from composer import machine
from composer.fs.sysroot import Sysroot
from composer.layout import is_plain_path
from composer.sources.model import ListedFile, Package
from composer.spec.catalogue import Catalogue
from composer.spec.facts import is_driver_library
from composer.spec.fields import Output, PackageFormat
from composer.spec.globs import Globs, Rename
from composer.spec.recipe import Packaging, Recipe
from composer.spec.toml import is_shipped

_TRIPLET = re.compile(r"[a-z0-9_]+-linux-gnu\w*")
_NOT_PAYLOAD = {"doc", "docs", "man", "samples", "examples", "src", "__pycache__"}
_DATA_DIRECTORIES = ("share/", "usr/share/")
_ANCHOR_DIRECTORIES = {"bin": "bin", "lib": "lib", "lib64": "lib"}

SHARED_LIBRARY = re.compile(r"lib/(?P<stem>[^/]+\.so)(?P<suffix>(?:\.[0-9]+)*)")

# Default outputs for an owned package's files that no glob names, so a new header needs no recipe change.
_DEFAULT_OUTPUTS = (
    (re.compile(r"include/.*|lib/cmake/.*|lib/stubs/[^/]+"), Output.dev),
    (re.compile(r"lib/[^/]+\.a"), Output.static),
    (re.compile(rf"bin/[^/]+|{SHARED_LIBRARY.pattern}"), Output.runtime),
)


class FileMatch(NamedTuple):
    place: str
    level: Output
    file: ListedFile


@dataclass(frozen=True, eq=False)
class PackageMatch:
    """A package together with the recipes that match it."""

    package: Package
    repository: str
    """The repository's name. Empty for a tree that no recipe names."""
    owner: Recipe | None
    """The package's own recipe. None for a bundle of components: a tree, or Arch's `cuda` package."""
    shared_with: tuple[Recipe, ...]
    catalogue: Catalogue
    _file_matches: dict[Recipe, list[FileMatch]] = field(default_factory=dict)

    @property
    def recipes(self) -> tuple[Recipe, ...]:
        return (self.owner, *self.shared_with) if self.owner else self.shared_with

    @cached_property
    def placed_files(self) -> list[tuple[str, ListedFile]]:
        places = ((standard_place(file.path), file) for file in self.package.files)
        return [(place, file) for place, file in places if place]

    @cached_property
    def other_listed(self) -> list[ListedFile]:
        """Return a tree's files outside its usual directories, but for copies of what those hold."""
        if not self.package.directories:
            return []
        from composer.sources.tree import other_files

        taken = {_without_version(place) for place, _ in self.placed_files}
        files = other_files(self.package)
        return [file for file in files if _without_version(standard_place(file.path) or "") not in taken]

    @cached_property
    def other_files(self) -> list[tuple[str, ListedFile]]:
        return [(place, file) for file in self.other_listed if (place := standard_place(file.path))]

    @cached_property
    def release_files(self) -> list[tuple[str, str]]:
        """Return the place and real path of each file that may reveal the package's CUDA release."""
        probed = Globs(tuple(glob for probe in self.catalogue.release_probes for glob in probe.files.globs))
        files = ((place, file.path) for place, file in self.placed_files if place in probed)
        return [(place, real) for place, path in files if (real := self.package.root.resolve(path))]

    def file_matches(self, recipe: Recipe) -> list[FileMatch]:
        if recipe in self._file_matches:
            return self._file_matches[recipe]
        file_matches = self._file_matches[recipe] = []
        for default_place, file in self._placed_files_for(recipe):
            place = apply_moves(default_place, recipe)
            level = declared_output(place, recipe)
            if level is None and recipe is self.owner and not self._is_shared(default_place):
                # An `include` among a package's data, as in CMake's help, holds no headers.
                level = None if file.path.startswith(_DATA_DIRECTORIES) else default_output(place)
            if level and not self.reason_to_ignore(place, recipe):
                file_matches.append(FileMatch(place, level, file))
        return file_matches

    def names(self, recipe: Recipe, default_place: str, file: ListedFile) -> bool:
        """Return True if a pattern in one of the recipe's outputs matches the file."""
        kept = _apply_renames(file.path, recipe.kept) if recipe.kept else None
        return declared_output(apply_moves(kept or default_place, recipe), recipe) is not None

    def reason_to_ignore(self, place: str, recipe: Recipe) -> str:
        if place.startswith("lib/") and is_driver_library(place.removeprefix("lib/")):
            return "the driver is the host's, and a stub must never be on a run-time path"
        ignored = recipe.ignored + self.catalogue.ignored
        return next((reason for globs, reason in ignored if place in globs), "")

    def _placed_files_for(self, recipe: Recipe) -> list[tuple[str, ListedFile]]:
        # The usual directories were chosen for the shipped recipes. A user's may need any other.
        is_wider = bool(self.package.directories) and not is_shipped(recipe.path)
        if not recipe.kept:
            return self.placed_files + self.other_files if is_wider else self.placed_files
        files = (*self.package.files, *(self.other_listed if is_wider else ()))
        kept = ((_apply_renames(file.path, recipe.kept), file) for file in files)
        return [(place, file) for renamed, file in kept if (place := renamed or standard_place(file.path))]

    def _is_shared(self, default_place: str) -> bool:
        return any(declared_output(apply_moves(default_place, other), other) for other in self.shared_with)


def find_matches(packages: Sequence[Package], catalogue: Catalogue) -> Iterator[PackageMatch]:
    """Yield a match for each package that a recipe names, and for each plain tree."""
    components = catalogue.merged
    packagings: dict[PackageFormat, list[tuple[str, Recipe, Packaging]]] = defaultdict(list)
    name_prefixes: dict[PackageFormat, tuple[str, ...]] = {}
    for recipe in components:
        for name, packaging in recipe.packages.items():
            packagings[catalogue.repositories[name].format].append((name, recipe, packaging))
    for package in packages:
        # A tree that has a version is named for a component, as NVIDIA's redist archives are.
        is_tree = package.format == PackageFormat.TREE
        kind = PackageFormat.REDIST if is_tree and package.version else package.format
        if kind not in name_prefixes:
            starts = ((*names.match.prefixes, *names.shared.prefixes) for _, _, names in packagings[kind])
            name_prefixes[kind] = tuple(set().union(*starts))
        # Of a system's thousands of packages, this leaves a few dozen.
        known = packagings[kind] if package.name.startswith(name_prefixes[kind]) else []
        owners = [(name, recipe) for name, recipe, packaging in known if package.name in packaging.match]
        sharers = [(name, recipe) for name, recipe, packaging in known if package.name in packaging.shared]
        if owners or sharers:
            owner = owners[0][1] if owners else None
            # A second owner can only be a user's recipe for part of a shipped recipe's package.
            others = dict.fromkeys(recipe for _, recipe in owners + sharers if recipe is not owner)
            yield PackageMatch(package, (owners or sharers)[0][0], owner, tuple(others), catalogue)
        elif is_tree:
            yield PackageMatch(package, "", None, components, catalogue)


def match_wheel(wheel: Package | str, catalogue: Catalogue) -> PackageMatch | None:
    """Return the match for an installed wheel, or for one that is known only by name."""
    if isinstance(wheel, str):
        wheel = Package(wheel, "", PackageFormat.WHEEL, Sysroot(Path("/")), tuple)
    return next(find_matches([wheel], catalogue), None)


def declared_output(place: str, recipe: Recipe) -> Output | None:
    for level, output in recipe.outputs.items():
        if place in output.files:
            return level
    # `libfoo.so.*` also covers libfoo.so.
    if place.endswith(".so") and f"{place}.0" in recipe.outputs[Output.runtime].files:
        return Output.runtime
    return None


def default_output(place: str) -> Output | None:
    return next((level for regex, level in _DEFAULT_OUTPUTS if regex.fullmatch(place)), None)


def _without_version(place: str) -> str:
    return f"lib/{stem}" if (stem := library_stem(place)) else place


def standard_place(path: str) -> str | None:
    """Return the place of a listed path, or None for documentation, Python's files and other machines'."""
    directory, _, name = path.rpartition("/")
    if name.endswith("-wrapped") and name.startswith("."):
        name = name[1:].removesuffix("-wrapped")  # Nix's name for a program that it put behind a wrapper
    place = _default_directory(directory, machine.host())
    if place is None or name in ("", ".", "..") or name.endswith((".pyc", "__init__.py")):
        return None
    return f"{place}/{name}" if place else name


@lru_cache(maxsize=256)  # a package lists one directory's files together
def _default_directory(path: str, host: machine.Machine) -> str | None:
    # Intel's wheels install into the environment's lib/, which is two levels above site-packages.
    path = re.sub(r"^\.\./\.\./(?!\.\./)", "lib/", f"{path}/")
    directories = [part for part in path.split("/") if part not in ("", ".", "..")]
    if "include" in directories:
        # Take the first: libcu++ has an include directory inside its include directory.
        index, anchor = directories.index("include"), "include"
    else:
        # Take the last: Debian's nvcc is in usr/lib/nvidia-cuda-toolkit/bin.
        index = max((at for at, part in enumerate(directories) if part in _ANCHOR_DIRECTORIES), default=-1)
        anchor = _ANCHOR_DIRECTORIES[directories[index]] if index >= 0 else ""
    above, below = (directories[:index], directories[index + 1 :]) if anchor else (directories, directories)
    if "__pycache__" in directories or _NOT_PAYLOAD.intersection(above):
        return None
    if any(part.endswith(".dist-info") for part in above):
        return None
    if any(_is_cross_directory(part, host) for part in (*above, *below[:1])):
        return None
    if anchor and below and _TRIPLET.fullmatch(below[0]):
        below = below[1:]
    return "/".join(filter(None, (anchor, *below)))


def _is_cross_directory(directory: str, host: machine.Machine) -> bool:
    """Return True if the directory is for cross-compiling. A header's content would not reveal that."""
    if "-" not in directory or directory in (host.triplet, *host.targets):
        return False
    return directory.replace("-qnx", "-linux") in machine.KNOWN_TARGETS or bool(_TRIPLET.fullmatch(directory))


def apply_moves(place: str, recipe: Recipe) -> str:
    """Apply the recipe's [move] table to `place`."""
    return (_apply_renames(place, recipe.moves) if recipe.moves else None) or place


def _apply_renames(path: str, renames: Iterable[Rename]) -> str | None:
    """Apply the first matching rename to `path`. Return None if none matches or it would leave the prefix."""
    place = next(filter(None, (rename.apply(path) for rename in renames)), None)
    return place if place and is_plain_path(place) else None


def library_stem(place: str) -> str:
    """Return `libX.so` for a library with a version in its name, or else an empty string."""
    found = SHARED_LIBRARY.fullmatch(place)
    return found["stem"] if found and found["suffix"] else ""
