"""Expand a profile's requests into one request per component."""

from dataclasses import replace

from composer.errors import InvalidInput, suggest
from composer.resolve.inventory import Inventory
from composer.spec.level import Output
from composer.spec.profile import Profile
from composer.spec.recipe import Recipe
from composer.spec.versions import ANY
from composer.spec.wishes import Request


def expand_requests(profile: Profile, inventory: Inventory) -> list[Request]:
    """Return the profile's requests with groups expanded, in order of precedence."""
    recipes = inventory.catalogue.recipes
    named, implied = {}, {}
    for request in profile.requests:
        recipe = inventory.catalogue.exact_recipe(request.component, profile.label)
        _check_source_exists(request, profile, inventory)
        level = request.level or profile.level
        if not recipe.is_group:
            named[recipe.name] = replace(request, level=level)
        # A group's version is a CUDA version only if some member's version is.
        releases = request.version if any(recipes[name].sets_release for name in recipe.members) else ANY
        for name in (*recipe.members, *recipe.optional_members):
            if recipes[name].has_content(level):
                version = request.version.widened(2) if recipes[name].sets_release else ANY
                optional = request.optional or name in recipe.optional_members
                implied[name] = Request(name, version, request.source, level, optional, recipe.name, releases)
    return sorted((implied | named).values(), key=lambda request: precedence(recipes[request.component]))


def precedence(recipe: Recipe) -> tuple[int, str]:
    """Return a sort key: the compiler first, then what else sets the release, and last what suits any minor.

    The order of a profile's lines does not matter.
    """
    if any(need.match == "same-release" for need in recipe.needs(Output.static)):
        return 0, recipe.name
    return (1 if recipe.sets_release else 3 if recipe.is_release else 2), recipe.name


def _check_source_exists(request: Request, profile: Profile, inventory: Inventory) -> None:
    names = [source.name for source in inventory.sources]
    if request.source and request.source not in names:
        message = f"{profile.label} takes {request.component} from '{request.source}', which is not a source"
        raise InvalidInput(message, suggest(request.source, names))
