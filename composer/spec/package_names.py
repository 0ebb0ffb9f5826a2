"""The mapping from a package name to the component that it means."""

import re
from collections.abc import Iterable, Mapping

from composer import limits
from composer.errors import InvalidInput, suggest
from composer.spec.globs import Globs
from composer.spec.level import Output
from composer.spec.names import match_name, normalize_name
from composer.spec.recipe import Recipe
from composer.spec.repositories import Repository
from composer.spec.versions import Numbers, parse_version
from composer.spec.wishes import ParsedName

_DEV_WORDS = {"dev", "devel", "headers"}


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
            return rest, parse_version(".".join(match.groups()))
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
        raise InvalidInput("has no recipe", suggest(stem, recipes))
    groups = [name for name, recipe in recipes.items() if recipe.is_group and owners & set(recipe.members)]
    hint = f"name those that you want: {', '.join(sorted(owners))}"
    raise InvalidInput(
        "is a package that holds several components",
        hint + "".join(f"; or the group {group}" for group in groups),
    )
