"""Build one shell command that installs the missing or incompatible components."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from composer.inventory.inventory import Inventory
from composer.project.frameworks import Pin
from composer.resolve.channels import Channel, channel_of, install_channels, may_lack_major, with_creator
from composer.resolve.conflicts import Conflict, Diagnosis, diagnose
from composer.resolve.problem import Problem, Resolution
from composer.sources.model import Package, Source
from composer.spec.fields import Output, PackageFormat
from composer.spec.recipe import Packaging
from composer.spec.requests import Request
from composer.spec.templates import VersionParts
from composer.versions import ANY, Constraint, Numbers, dotted, parse_version


class InstallHint(NamedTuple):
    command: str
    """The shell command. Empty if nothing can be installed."""
    needs_new_source: bool
    unfixable: tuple[Conflict, ...]


def build_install_hint(diagnosis: Diagnosis) -> InstallHint:
    """Return the command that fixes the diagnosed conflicts, and the conflicts that it cannot fix."""
    existing = list(install_channels(diagnosis.problem.inventory))
    channels = [with_creator(channel, diagnosis) for channel in existing]
    offers: dict[str, dict[Channel, list[str]]] = defaultdict(dict)
    for conflict, channel in product(diagnosis.conflicts, channels):
        arguments = _install_arguments(conflict, channel, diagnosis)
        if arguments and not (conflict.recipe.cuda and may_lack_major(channel, diagnosis.problem)):
            offers[conflict.recipe.name][channel] = arguments

    def preference(channel: Channel) -> tuple[bool, bool, bool]:
        """Prefer one channel for all, even a new one: two package managers would not agree on a release."""
        fixes_all = all(channel in offer for offer in offers.values())
        is_in_use = any(kept.source is channel.source for kept in diagnosis.kept.values())
        return not fixes_all, channel.source is None, not is_in_use

    packages_by_command: dict[tuple[Channel, tuple[str, ...]], list[str]] = defaultdict(list)
    unfixable = []
    for conflict in diagnosis.conflicts:
        if damaged := _damaged_packages(conflict, existing, diagnosis.problem):
            channel, packages = damaged
            packages_by_command[channel, channel.reinstall] += channel.exact_pins(packages)
        elif offer := offers.get(conflict.recipe.name):
            channel = min(offer, key=preference)
            if not _is_brought(conflict, channel, offers, diagnosis.problem):
                packages_by_command[channel, channel.install] += offer[channel]
        else:
            unfixable.append(conflict)
    commands = [shlex.join(channel.setup) for channel, _ in packages_by_command if channel.setup]
    commands += [
        shlex.join((*command, *dict.fromkeys(arguments)))
        for (_, command), arguments in packages_by_command.items()
    ]
    needs_new_source = any(not (channel.source or channel.creator) for channel, _ in packages_by_command)
    return InstallHint(" && ".join(commands), needs_new_source, tuple(unfixable))


def reinstall_command(packages: Sequence[Package], source: Source, inventory: Inventory) -> str:
    """Return the command that reinstalls `packages`, or an empty string if no package manager owns them."""
    channel = channel_of(packages[0], source, list(install_channels(inventory)))
    return shlex.join((*channel.reinstall, *channel.exact_pins(packages))) if channel else ""


def find_additions(resolution: Resolution, extra: Mapping[str, Output]) -> Diagnosis:
    """Diagnose adding `extra` to a resolution. The diagnosis keeps those that are installed and fit."""
    # Name each source, because a diagnosis gives up pinned requests last.
    requests = {
        name: Request(name, source=choice.candidate.source.name, level=choice.level)
        for name, choice in resolution.choices.items()
    }
    for name, level in extra.items():
        requests[name] = replace(resolution.problem.requests.get(name, Request(name)), level=level)
    problem = Problem(resolution.problem.context, list(requests.values()))
    for name in resolution.choices.keys() - extra.keys():
        chosen = resolution.choices[name].candidate
        problem.domains[name] = [candidate for candidate in problem.domains[name] if candidate is chosen]
    return diagnose([problem])


def _is_brought(
    conflict: Conflict, channel: Channel, offers: Mapping[str, Mapping[Channel, list[str]]], problem: Problem
) -> bool:
    """Return True if another package that a new environment gets brings this component by itself."""
    name, request = conflict.recipe.name, problem.requests.get(conflict.recipe.name)
    if channel.source or (request and request.version != ANY):
        return False
    others = (other for other, offer in offers.items() if other != name and channel in offer)
    bringing = (other for other in others if problem.recipes[other].packages[channel.name].installs_needs)
    return any(name in problem.closure.reachable_from(other) for other in bringing)


def _damaged_packages(
    conflict: Conflict, channels: list[Channel], problem: Problem
) -> tuple[Channel, Sequence[Package]] | None:
    """Return the packages that would resolve the conflict if reinstalled, and their channel."""
    for candidate, _ in conflict.rejected:
        missing = candidate.why_missing(conflict.level)
        if not missing or not missing.damaged:
            continue
        if any(
            problem.frameworks.would_overwrite(package.name, candidate.source) for package in missing.damaged
        ):
            continue
        fits_otherwise = all(req.is_output or req.accepts(candidate) for req in conflict.requirements)
        if fits_otherwise and (channel := channel_of(missing.damaged[0], candidate.source, channels)):
            return channel, missing.damaged
    return None


def _install_arguments(conflict: Conflict, channel: Channel, diagnosis: Diagnosis) -> list[str]:
    """Return the arguments that install a component through a channel, or [] if it cannot supply it."""
    repository = channel.repository
    packaging = conflict.recipe.packages.get(channel.name)
    request = diagnosis.problem.requests.get(conflict.recipe.name)
    if not packaging or conflict.is_contradictory:
        return []
    if request and request.source and not (channel.source and channel.source.name == request.source):
        return []
    release = _release_to_install(conflict, diagnosis)
    known = diagnosis.problem.catalogue.newest_releases
    if conflict.recipe.cuda and release[0] < min(known):
        return []  # a later CUDA's packages may be named like today's, but an earlier one's were not
    newest = known.get(release[0], (*release, 0))
    numbers = {"cuda": release, "release": release if release[1:] else newest}
    values = {name: VersionParts.of(version) for name, version in numbers.items()}
    values["version"] = VersionParts.of(conflict.versions.prefix)
    # An output without files of its own needs no package.
    levels = [level for level in conflict.level.implied if conflict.recipe.outputs[level].files]
    templates = map(packaging.install.get, levels)
    groups = [template.render(**values).split() if template else [] for template in templates]
    versions = conflict.versions
    if repository.pins_release:
        versions = _versions_for_release(conflict, packaging, release, values)
    names = [name for group in groups for name in group]
    if not all(groups) or versions.is_empty or _is_installed(conflict, channel, names, versions):
        return []
    pins = {"specifier": versions.specifier(), "range": versions.specifier(wildcard=False)}
    pins["prefix"] = dotted(versions.prefix)
    arguments = [name if "*" in name else repository.pin.render(package=name, **pins) for name in names]
    for index, name in enumerate(names if repository.format == PackageFormat.WHEEL else ()):
        if diagnosis.problem.frameworks.would_overwrite(name, channel.source):
            return []
        if (pin := diagnosis.problem.frameworks.pin_on(name, channel.source)) and pin.specifier:
            if (conflict.versions & pin.versions).is_empty:
                return []  # that would replace a framework's wheel
            arguments[index] = name + _specifier_within(pin, versions, conflict.versions)
    return arguments + (repository.beside.render(**values).split() if conflict.recipe.cuda else [])


def _specifier_within(pin: Pin, preferred: Constraint, required: Constraint) -> str:
    """Return pip's specifier for the versions that meet a framework's pin, `preferred` ones if any do."""
    versions = required if (preferred & pin.versions).is_empty else preferred
    return (
        pin.specifier
        if versions & pin.versions == pin.versions
        else f"{versions.specifier()},{pin.specifier}"
    )


def _release_to_install(conflict: Conflict, diagnosis: Diagnosis) -> Numbers:
    """Return the CUDA release to install for: the toolkit's, unless this component requires another."""
    allowed = conflict.cuda & (conflict.versions.widened(2) if conflict.recipe.is_release else ANY)
    if len(diagnosis.release) > 1 and allowed.overlaps(diagnosis.release):
        return diagnosis.release
    return diagnosis.newest_within(allowed)


def _versions_for_release(
    conflict: Conflict, packaging: Packaging, release: Numbers, values: dict[str, VersionParts]
) -> Constraint:
    if (binding := conflict.recipe.cuda) is None:
        return conflict.versions
    if packaging.version:
        default = Constraint.under(parse_version(packaging.version.render(**values)))
        return default if conflict.versions == ANY else conflict.versions
    narrow = conflict.versions & binding.versions_for(release)
    return conflict.versions & binding.versions_for(release[:1]) if narrow.is_empty else narrow


def _is_installed(conflict: Conflict, channel: Channel, names: list[str], versions: Constraint) -> bool:
    """Return True if these packages are installed but lack the files: CUDA 11's wheel has no archives."""
    return any(
        channel.source in (candidate.source, None)
        and candidate.why_missing(conflict.level)
        and versions.admits(candidate.version)
        and set(names) <= {package.name for package in candidate.packages}
        for candidate, _ in conflict.rejected
    )
