"""A profile's `tools`: packages that are taken by name, each through a recipe that is made for it."""

import re
from collections.abc import Iterable, Mapping

from composer import dirs
from composer.errors import InvalidInput
from composer.spec.facts import application_facts
from composer.spec.recipe import Recipe, parse_recipe
from composer.spec.table import Table

_SUFFIX = "-tool"


def is_package_name(name: str) -> bool:
    return re.fullmatch(r"[a-z0-9][a-z0-9_.+-]*", name) is not None


def tool_component(package: str, recipes: Mapping[str, Recipe]) -> str:
    """Return a tool's name as a component. GNU gdb is `gdb-tool`, since the recipe `gdb` is cuda-gdb."""
    recipe = recipes.get(package)
    return package + _SUFFIX if recipe and not recipe.application else package


def tool_recipes(
    packages: Iterable[str], recipes: Mapping[str, Recipe], repositories: Iterable[str]
) -> dict[str, Recipe]:
    """Return a recipe for each tool that has none."""
    names = {tool_component(package, recipes): package for package in packages}
    known = tuple(repositories)
    return {
        name: _tool_recipe(name, package, known) for name, package in names.items() if name not in recipes
    }


def _tool_recipe(name: str, package: str, repositories: tuple[str, ...]) -> Recipe:
    facts, packages = application_facts().tools, {}
    for component, names in facts.compilers.items():
        if package in names:
            message = f"tools names '{package}', which is a compiler and so needs a sysroot"
            raise InvalidInput(message, f"name {component} instead, in tools or in [components]")
    for repository in facts.repositories:
        own = facts.names.get(package, {}).get(repository, package)
        # Anyone can publish under a free name there, so a fix or a fetch must not guess one.
        is_guess = repository in facts.open_repositories and own not in facts.trusted
        spellings = [own, package, re.sub(r"[_.]", "-", package)]
        packages[repository] = {"match": spellings} | ({} if is_guess else {"install": own})
    values = {
        "summary": f"The programs of the package {package}",
        "application": {},
        "runtime": {"programs": ["[!.]*"], "required": []},
        "ignore": dict(facts.ignore),
        "packages": packages,
    }
    return parse_recipe(Table(values, dirs.DATA / "applications.toml"), name, repositories)
