"""The catalogue: all recipes and repositories, and the mapping from package names to components."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from composer import dirs
from composer.errors import InvalidInput, suggest
from composer.findings import Finding
from composer.fs import tracked
from composer.spec import limits
from composer.spec.data import using_data
from composer.spec.facts import Repository, check_user_data, repository_facts, toolkit_facts
from composer.spec.fields import Output, PackageFormat, ParsedName, Probe, ProbeKind
from composer.spec.globs import Globs
from composer.spec.recipe import Recipe, read_recipe
from composer.spec.rules import Rules, load_rules
from composer.spec.toml import match_name, normalize_name
from composer.spec.tools import tool_recipes
from composer.spec.unread import unread_findings
from composer.versions import Numbers, parse_version

_DEV_WORDS = {"dev", "devel", "headers"}


@dataclass(frozen=True)
class Catalogue:
    recipes: Mapping[str, Recipe]
    repositories: Mapping[str, Repository]
    newest_releases: Mapping[int, Numbers]
    """The last known release of each CUDA major."""
    release_probes: tuple[Probe, ...]
    """Probes for the CUDA release of a tree, or of a package that holds a whole toolkit."""
    glibc: Globs
    ignored: tuple[tuple[Globs, str], ...]
    rules: Rules
    findings: tuple[Finding, ...] = ()

    @cached_property
    def merged(self) -> tuple[Recipe, ...]:
        """Return the recipes that place every file. Groups have none, and applications keep their layout."""
        return tuple(one for one in self.recipes.values() if not (one.is_group or one.application))

    def recipe(self, name: str, origin: str) -> Recipe:
        """Return the recipe for a name as a user typed it, which may be a package name."""
        try:
            return self.recipes[self.parse_name(name).component]
        except InvalidInput as error:
            message = f"{origin} names the component '{name}', which {error.message}"
            raise InvalidInput(message, error.hint) from None

    def exact_recipe(self, name: str, origin: str) -> Recipe:
        """Return the recipe of exactly this name. Use it for names that are stored and looked up again."""
        recipe = self.recipes.get(name) or self.recipe(name, origin)
        if recipe.name != name:
            message = f"{origin} names the component '{name}', which has no recipe"
            raise InvalidInput(message, f"did you mean '{recipe.name}'?")
        return recipe

    def parse_name(self, name: str) -> ParsedName:
        try:
            return parse_name(name, self.recipes, self.repositories.values())
        except InvalidInput as error:
            # The error ends the command before any finding is printed.
            for finding in self.findings:
                if finding.code == "recipe-file-unread" and f"/{name.lower()}." in finding.message.lower():
                    raise InvalidInput(f"{error.message}; {finding.message}", finding.hint) from None
            raise

    def split_package_name(self, package: str) -> tuple[str, Numbers]:
        """Return a package's name without the CUDA major or release in it, and that version or ()."""
        return _split_cuda_version(package, self.repositories.values())

    def has_wheel(self, package: str) -> bool:
        """Return True if a recipe names this wheel."""
        return any(
            package in packaging.match or package in packaging.shared
            for recipe in self.merged
            for name, packaging in recipe.packages.items()
            if self.repositories[name].format == PackageFormat.WHEEL
        )

    @property
    def wheel_globs(self) -> set[str]:
        """Return every glob by which a recipe or an application names wheels."""
        return {
            glob
            for recipe in self.recipes.values()
            for name, packaging in recipe.packages.items()
            if self.repositories[name].format == PackageFormat.WHEEL
            for glob in (*packaging.match.globs, *packaging.shared.globs)
        }

    def library_major(self, library: str) -> int | None:
        """Return the CUDA major of a SONAME: 12 for libcudart.so.12, but none for libcusparse.so.12."""
        recipe, numbers = self.provider(library), parse_version(library.partition(".so.")[2])
        if recipe is None or recipe.cuda is None:
            return None
        patterns = (probe.pattern for probe in recipe.cuda.probes if probe.kind == ProbeKind.NEEDED)
        if match := next(filter(None, (re.search(pattern, library) for pattern in patterns)), None):
            numbers = parse_version(match[1] or "")
        elif not recipe.is_release:
            return None
        # Ignore implausibly old majors: libnvvm.so.4 does not mean CUDA 4.
        return numbers[0] if numbers and numbers[0] >= min(self.newest_releases) - 1 else None

    def is_cuda_library(self, library: str) -> bool:
        recipe = self.provider(library)
        return recipe is not None and recipe.cuda is not None

    def provider(self, library: str) -> Recipe | None:
        """Return the recipe whose runtime has this library, preferring a non-CUDA one (as for libOpenCL)."""
        if (path := f"lib/{library}") not in self._runtime_files:
            return None
        providers = (recipe for recipe in self.merged if path in recipe.outputs[Output.runtime].files)
        return min(providers, key=lambda recipe: recipe.cuda is not None)

    def application_with(self, library: str) -> Recipe | None:
        """Return the application that exports a library. Others may have one of that name too."""
        applications = (recipe for recipe in self.recipes.values() if recipe.application)
        return next(
            (one for one in applications if f"lib/{library}" in one.outputs[Output.runtime].files), None
        )

    @cached_property
    def _runtime_files(self) -> Globs:
        """Return the globs of all recipes at once: nearly every name that is looked up has no provider."""
        outputs = (recipe.outputs[Output.runtime] for recipe in self.merged)
        return Globs(tuple(glob for output in outputs for glob in output.files.globs))


def load_catalogue(directories: Iterable[Path] = (), tools: Sequence[str] = ()) -> Catalogue:
    """Load the recipes in `directories`, the shipped ones, then those of `tools`. A name's first wins."""
    own = directories = tuple(directories)
    with using_data(directories):
        repositories, facts, findings = repository_facts(), toolkit_facts(), check_user_data()
    findings += unread_findings(directories)
    recipes: dict[str, Recipe] = {}
    directories = (*directories, dirs.RECIPES)
    for directory in directories:
        recipes = _read_recipe_directory(directory, repositories) | recipes
    if tools:
        with using_data(own):
            recipes |= tool_recipes(tools, recipes, repositories)
    catalogue = Catalogue(
        recipes=dict(sorted(recipes.items())),
        repositories=repositories,
        newest_releases={release[0]: release for release in sorted(facts.newest_releases)},
        release_probes=facts.release,
        glibc=facts.glibc,
        ignored=tuple((Globs((glob,)), reason) for glob, reason in facts.ignore.items()),
        rules=load_rules(directories),
        findings=tuple(findings),
    )
    for recipe in recipes.values():
        check_references(recipe, catalogue)
    for rule in catalogue.rules.known_bad.values():
        for name in (rule.component, *(rule.partner or ())[:1]):
            catalogue.exact_recipe(name, f"{rule.file}: {rule.name}")
    for framework, builds in catalogue.rules.frameworks.items():
        for name in {name for build in builds for name in build.components}:
            catalogue.exact_recipe(name, f"a rule for the framework {framework}")
    return catalogue


def _read_recipe_directory(directory: Path, repositories: Mapping[str, Repository]) -> dict[str, Recipe]:
    if not tracked.is_dir(directory):
        hint = "'recipes' lists directories of .toml files, relative to the profile"
        raise InvalidInput(f"{directory} is not a directory of recipes", hint)
    recipes: dict[str, Recipe] = {}
    for path in tracked.glob(directory, "*.toml"):
        recipe = (_read_shipped_recipe if directory == dirs.RECIPES else read_recipe)(
            path, tuple(repositories)
        )
        first = recipes.setdefault(recipe.name, recipe)
        if first is not recipe:
            raise InvalidInput(f"{first.path} and {path} both describe {recipe.name}", "remove or rename one")
    return recipes


# A shipped recipe cannot change during a run, and a script may build several prefixes.
_read_shipped_recipe = cache(read_recipe)


def check_references(recipe: Recipe, catalogue: Catalogue) -> None:
    needed = [need.component for need in recipe.needs(Output.static)]
    for name in (*needed, *recipe.members, *recipe.optional_members):
        if catalogue.exact_recipe(name, str(recipe.path)).is_group:
            hint = "name the components themselves: only a profile can name a group"
            raise InvalidInput(f"{recipe.path} names the group '{name}'", hint)


def parse_name(name: str, recipes: Mapping[str, Recipe], repositories: Iterable[Repository]) -> ParsedName:
    """Parse a component or package name.

    Raise InvalidInput unless it means one component. The message completes a sentence about `name`.
    """
    if component := match_name(name, recipes):
        return ParsedName(component)
    if len(name) > limits.MAX_WORD_LENGTH:
        raise InvalidInput(f"is over the limit of {limits.MAX_WORD_LENGTH} characters", "shorten it")
    package = normalize_name(name)
    rest, cuda = _split_cuda_version(package, repositories)
    component = _component_for_package(package, _package_stem(rest), recipes)
    number = re.search(r"[0-9][0-9.]*", re.sub(r"-linux-.*", "", rest.replace(component, "")))
    words = set(rest.split("-")) - set(component.split("-"))
    level = Output.static if "static" in words else Output.dev if words & _DEV_WORDS else Output.runtime
    return ParsedName(component, cuda, parse_version(number[0]) if number else (), level)


def _split_cuda_version(package: str, repositories: Iterable[Repository]) -> tuple[str, Numbers]:
    patterns = (pattern for repo in repositories for field, pattern in repo.cuda_patterns if field == "name")
    for pattern in patterns:
        if match := re.search(pattern, package):
            rest = f"{package[: match.start()]}-{package[match.end() :]}".strip("-")
            return rest, parse_version(".".join(filter(None, match.groups())))
    return package, ()


def _package_stem(package: str) -> str:
    return re.sub(r"^(nvidia-)?(cuda-|lib)?|-(dev|devel|static)$", "", package)


def _component_for_package(package: str, stem: str, recipes: Mapping[str, Recipe]) -> str:
    spellings = (package, package.replace("-", "_"), package.replace("-linux-", "_linux-"))

    def matches(globs: Globs) -> bool:
        return any(spelling in globs for spelling in spellings)

    same_name = match_name(stem, recipes) or match_name(stem.rstrip("0123456789."), recipes)
    packagings = [
        (name, packaging) for name, recipe in recipes.items() for packaging in recipe.packages.values()
    ]
    owners = {name for name, packaging in packagings if matches(packaging.match)}
    owners = owners or {name for name, packaging in packagings if matches(packaging.shared)}
    if not owners and same_name:
        # No repository has a libopencl, and it could as well mean opencl-loader.
        if not any(name.startswith(f"{same_name}-") for name in recipes):
            return same_name
    elif same_name and same_name in owners:
        return same_name
    if len(owners) == 1:
        return owners.pop()
    if not owners:
        others = f'for a program, write tools = ["{package}"]; or use one of: {", ".join(recipes)}'
        raise InvalidInput("has no recipe", suggest(stem, recipes, others))
    groups = [name for name, recipe in recipes.items() if recipe.is_group and owners & set(recipe.members)]
    hint = f"name those that you want: {', '.join(sorted(owners))}"
    hint += "".join(f"; or the group {group}" for group in groups)
    raise InvalidInput("is a package that holds several components", hint)
