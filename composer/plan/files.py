"""The chosen components' files, plus the library names and aliases that packages omit."""

from collections import defaultdict
from pathlib import Path

from composer.elf.companions import dlopen_names
from composer.elf.facts import read_elf
from composer.errors import InvalidInput
from composer.plan.entries import Entries, is_header
from composer.plan.model import Entry
from composer.resolve.places import SHARED_LIBRARY
from composer.resolve.resolution import Choice, Resolution
from composer.spec.globs import Rename
from composer.spec.level import Output
from composer.spec.templates import VersionParts


def add_component_files(entries: Entries, resolution: Resolution) -> None:
    files_by_component = {
        name: [(file.place, Entry("file", file.real, name, str(file.package))) for file in choice.files]
        for name, choice in resolution.choices.items()
    }
    driver = resolution.problem.inventory.catalogue.driver
    for files in files_by_component.values():
        for place, entry in files:
            entries.add(place, entry)
    for name, choice in resolution.choices.items():
        names = dict(files_by_component[name])
        for place, entry in files_by_component[name]:
            for other_name in _library_names(place, entry, choice):
                names.setdefault(other_name, entry)
        for place, entry in [*names.items(), *_recipe_aliases(names, choice)]:
            if place not in entries and place.removeprefix("lib/") not in driver:
                entries.add_if_absent(place, entry)
    _annotate_libraries(entries, resolution)


def _annotate_libraries(entries: Entries, resolution: Resolution) -> None:
    """Record which libraries are plugins and what each opens with dlopen: `check` has no recipes."""
    places = {path: entry.value for path, entry in entries.sourced("lib/") if SHARED_LIBRARY.fullmatch(path)}
    libraries = {path.removeprefix("lib/"): real for path, real in places.items()}
    names_of = defaultdict(list)
    for name, real in libraries.items():
        names_of[real].append(name)
    for path, real in places.items():
        entry = entries.by_path[path]
        choice = resolution.choices[entry.component]
        names = names_of[real]
        opened = (
            dlopen_names(rule, libraries)
            for rule in map(choice.candidate.recipe.dlopen_targets, names)
            if rule
        )
        entries.by_path[path] = entry._replace(
            optional=any(f"lib/{name}" in output.plugins for name in names for output in choice.outputs),
            opens=" ".join(sorted({name for group in opened for name in group} - set(names))),
        )


def add_generated_files(entries: Entries, resolution: Resolution, prefix: Path) -> None:
    """Add the files that recipes generate from templates, such as nvcc.profile."""
    values = {
        "prefix": str(prefix),
        "cuda": VersionParts.of(resolution.cuda),
        "has_directory": lambda directory: entries.has_directory(directory),
    }
    for name, choice in resolution.choices.items():
        version = VersionParts.of(choice.candidate.version)
        for output in choice.outputs:
            for path, template in output.generated.items():
                text = template.render(version=version, **values)
                entries.add(path, Entry("text", text, name, executable=text.startswith("#!")))


def _library_names(place: str, entry: Entry, choice: Choice) -> list[str]:
    """Return a library's SONAME path and, with the dev output, the unversioned name that `-l` finds."""
    found = SHARED_LIBRARY.fullmatch(place)
    facts = read_elf(entry.value) if found else None
    if not found or not facts:
        return []
    names = [f"lib/{facts.soname}"] if SHARED_LIBRARY.fullmatch(f"lib/{facts.soname}") else []
    return names + ([f"lib/{found['stem']}"] if choice.level >= Output.dev else [])


def _recipe_aliases(names: dict[str, Entry], choice: Choice) -> list[tuple[str, Entry]]:
    candidate = choice.candidate
    aliases = []
    for glob, template in candidate.recipe.aliases:
        rename = Rename(glob, template.render(version=VersionParts.of(candidate.version)))
        for place, entry in names.items():
            alias = rename.apply(place) if rename.target else None
            if alias and {"", ".", ".."} & set(alias.split("/")):
                raise InvalidInput(
                    f"{template.origin} gives '{alias}'", "give a plain path inside the prefix"
                )
            if alias and (choice.level >= Output.dev or not is_header(alias)):
                aliases.append((alias, entry))
    return aliases
