"""Say how to get a component, or a file, that a prefix lacks."""

from collections.abc import Sequence
from dataclasses import replace

from composer.errors import ComposerError, InvalidInput
from composer.inventory.matching import declared_output
from composer.pipeline.resolving import resolve_profile
from composer.prefix.model import Component
from composer.resolve.conflicts import diagnose
from composer.resolve.install_hint import build_install_hint
from composer.resolve.problem import Problem, expand_requests
from composer.resolve.refusal import advice_for
from composer.spec.catalogue import Catalogue
from composer.spec.fields import Output
from composer.spec.profile import Profile
from composer.spec.requests import Request

_DIRECTORIES = ("", "include/", "lib/", "bin/", "lib/stubs/", "nvvm/bin/")


def component_named(name: str, catalogue: Catalogue) -> str | None:
    """Return the component that a name or a package's name means, if any."""
    try:
        recipe = catalogue.recipe(name, "")
    except InvalidInput:
        return None
    return None if recipe.is_group else recipe.name


def provider_of(file: str, present: Sequence[Component], catalogue: Catalogue) -> tuple[str, Output] | None:
    """Return the component and output that would bring `file`, unless the prefix has that output."""
    outputs = {component.name: component.outputs for component in present}
    for place in (directory + file.replace("lib64/", "lib/") for directory in _DIRECTORIES):
        for name, recipe in catalogue.recipes.items():
            if level := declared_output(place, recipe):
                level = max(level, Output.dev) if place not in recipe.outputs[level].files else level
                return None if level.name in outputs.get(name, ()) else (name, level)
    return None


def how_to_add(profile: Profile | None, name: str, level: Output | None = None) -> str:
    """Return the steps that bring a component's output into the profile's prefix."""
    if profile is None:
        return f"add {name} to the profile, and build again"
    try:
        resolution = resolve_profile(profile, files=False)
    except ComposerError as error:
        return error.hint
    recipe = resolution.catalogue.recipes[name]
    level = level or max(profile.level, next(filter(recipe.has_content, Output)))
    required = [
        one for one in resolution.problem.requests.values() if not one.optional and one.component != name
    ]
    asked = next((one for one in profile.requests if one.component == name), Request(name))
    diagnosis = diagnose([Problem(resolution.problem.context, [*required, replace(asked, level=level)])])
    steps = []
    if diagnosis.conflicts:
        hint = build_install_hint(diagnosis)
        steps.append(advice_for(hint.unfixable[0]) if hint.unfixable else hint.command)
        steps += ["# add that environment to the sources"] * (hint.needs_new_source and not hint.unfixable)
    requests = expand_requests(profile, resolution.inventory)
    if not any(one.component == name and (one.level or profile.level) >= level for one in requests):
        value = f'{{ outputs = ["{level.name}"] }}' if level > profile.level else '"*"'
        where = f'a profile with extends = "{profile.stem}"' if profile.is_shipped else profile.path
        # A comment, so that the line can still be pasted.
        steps.append(f"{'# then ' * bool(steps)}add {name} = {value} to [components] in {where}")
    elif not steps:
        is_held = name not in resolution.choices or resolution.choices[name].level < level
        steps.append("it is installed: " + ("run `composer lock --update`" if is_held else "build again"))
    return "  ".join(steps)
