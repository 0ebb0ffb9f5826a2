"""The catalogue: every recipe that a profile can use, and the facts shared by all components."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from composer import inputs, shipped
from composer.errors import InvalidInput
from composer.spec.document import read_document
from composer.spec.globs import Globs
from composer.spec.level import Output
from composer.spec.package_names import parse_name
from composer.spec.probe import Probe, read_probes
from composer.spec.recipe import Recipe
from composer.spec.recipe_file import read_recipe
from composer.spec.repositories import Repository, load_repositories
from composer.spec.rules import Rules, load_rules
from composer.spec.versions import Numbers, parse_version
from composer.spec.wishes import ParsedName


@dataclass(frozen=True)
class Catalogue:
    recipes: Mapping[str, Recipe]
    repositories: Mapping[str, Repository]
    newest_releases: Mapping[int, Numbers]
    """The last known release of each CUDA major."""
    release_probes: tuple[Probe, ...]
    """Probes for the CUDA release of a tree, or of a package that holds a whole toolkit."""
    glibc: Globs
    driver: Globs
    ignored: tuple[tuple[Globs, str], ...]
    rules: Rules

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
        return parse_name(name, self.recipes, self.repositories.values())

    def provider(self, library: str) -> Recipe | None:
        """Return the recipe whose runtime has this library, preferring a non-CUDA one (as for libOpenCL)."""
        path = f"lib/{library}"
        providers = (
            recipe for recipe in self.recipes.values() if path in recipe.outputs[Output.runtime].files
        )
        return min(providers, key=lambda recipe: recipe.cuda is not None, default=None)


def load_catalogue(directories: Iterable[Path] = ()) -> Catalogue:
    """Load the recipes in `directories`, then the shipped ones. The first recipe of each name wins."""
    repositories = load_repositories()
    recipes: dict[str, Recipe] = {}
    directories = (*directories, shipped.RECIPES)
    for directory in directories:
        recipes = _read_recipe_directory(directory, repositories) | recipes
    facts = read_document(shipped.DATA / "toolkit.toml")
    releases = [parse_version(release) for release in facts.strings("newest-releases")]
    ignored = facts.table("ignore")
    catalogue = Catalogue(
        recipes=dict(sorted(recipes.items())),
        repositories=repositories,
        newest_releases={release[0]: release for release in releases},
        release_probes=read_probes(facts, "release"),
        glibc=facts.globs("glibc"),
        driver=facts.globs("driver"),
        ignored=tuple((Globs((glob,)), ignored.get(glob, str)) for glob in ignored),
        rules=load_rules(directories),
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
    if not inputs.is_dir(directory):
        hint = "'recipes' lists directories of .toml files, relative to the profile"
        raise InvalidInput(f"{directory} is not a directory of recipes", hint)
    recipes: dict[str, Recipe] = {}
    for path in inputs.glob(directory, "*.toml"):
        recipe = (
            _read_shipped_recipe(path, tuple(repositories))
            if directory == shipped.RECIPES
            else read_recipe(path, repositories)
        )
        first = recipes.setdefault(recipe.name, recipe)
        if first is not recipe:
            raise InvalidInput(f"{first.path} and {path} both describe {recipe.name}", "remove or rename one")
    return recipes


@cache
def _read_shipped_recipe(path: Path, repositories: tuple[str, ...]) -> Recipe:
    """Read a shipped recipe once: it cannot change during a run, and a script may build several prefixes."""
    return read_recipe(path, repositories)


def check_references(recipe: Recipe, catalogue: Catalogue) -> None:
    needed = [need.component for need in recipe.needs(Output.static)]
    for name in (*needed, *recipe.members, *recipe.optional_members):
        if catalogue.exact_recipe(name, str(recipe.path)).is_group:
            hint = "name the components themselves: only a profile can name a group"
            raise InvalidInput(f"{recipe.path} names the group '{name}'", hint)
