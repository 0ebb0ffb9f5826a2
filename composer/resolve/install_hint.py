"""Build one shell command that installs the missing or incompatible components."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from composer.fs import tracked
from composer.inventory.inventory import Inventory
from composer.resolve.channels import Channel, channel_of, install_channels, may_lack_major, with_creator
from composer.resolve.conflicts import Conflict, Diagnosis, diagnose
from composer.resolve.install_arguments import install_arguments
from composer.resolve.lacking import locked_repositories
from composer.resolve.problem import Problem, Resolution
from composer.sources.model import Package, Source
from composer.spec.fields import Output
from composer.spec.requests import Request
from composer.spec.templates import VersionParts
from composer.versions import ANY, parse_version


class InstallHint(NamedTuple):
    command: str
    """The shell command. Empty if nothing can be installed."""
    needs_new_source: bool
    unfixable: tuple[Conflict, ...]


def build_install_hint(diagnosis: Diagnosis, *, exact: bool = False) -> InstallHint:
    """Return the command that fixes the diagnosed conflicts, and the conflicts that it cannot fix.

    With `exact`, only a lock's own packages will do.
    """
    existing = list(install_channels(diagnosis.problem.inventory))
    channels = [with_creator(channel, diagnosis) for channel in existing]
    offers: dict[str, dict[Channel, list[str]]] = defaultdict(dict)
    catalogue = diagnosis.problem.catalogue
    locked = {
        one.recipe.name: locked_repositories(one.recipe, one.locked, catalogue) for one in diagnosis.conflicts
    }
    for conflict, channel in product(diagnosis.conflicts, channels):
        if channel.name in locked[conflict.recipe.name]:
            arguments = _locked_arguments(conflict, channel, diagnosis)
        else:
            arguments = [] if exact else install_arguments(conflict, channel, diagnosis)
        is_doubtful = conflict.recipe.cuda and may_lack_major(channel, diagnosis.problem)
        if arguments and not (is_doubtful and diagnosis.problem.follows_project):
            offers[conflict.recipe.name][channel] = arguments

    # The machine's own repository has some CUDA, but perhaps not the one that the profile asks for.
    profile = diagnosis.problem.profile
    is_pinned = profile.sources is None and (
        profile.cuda != ANY or any(one.versions != ANY for one in diagnosis.conflicts)
    )

    def preference(channel: Channel) -> tuple[bool, bool, bool, bool]:
        """Prefer one channel for all, even a new one: two package managers would not agree on a release."""
        fixes_all = all(channel in offer for offer in offers.values())
        is_in_use = any(kept.source is channel.source for kept in diagnosis.kept.values())
        return (
            not fixes_all,
            is_pinned and may_lack_major(channel, diagnosis.problem),
            channel.source is None,
            not is_in_use,
        )

    packages_by_command: dict[tuple[Channel, tuple[str, ...]], list[str]] = defaultdict(list)
    unfixable = []
    for conflict in diagnosis.conflicts:
        if damaged := _damaged_packages(conflict, existing, diagnosis.problem):
            channel, packages = damaged
            packages_by_command[channel, channel.reinstall] += channel.exact_pins(packages)
        elif offer := offers.get(conflict.recipe.name):
            as_locked = [channel for channel in offer if channel.name in locked[conflict.recipe.name]]
            channel = min(as_locked or offer, key=preference)
            beside = [name for name, others in offers.items() if channel in others]
            if channel.source or not is_brought(conflict, channel.name, beside, diagnosis.problem):
                packages_by_command[channel, channel.install] += offer[channel]
        else:
            unfixable.append(conflict)
    commands = [shlex.join(channel.setup) for channel, _ in packages_by_command if channel.setup]
    commands += [
        shlex.join((*command, *dict.fromkeys(arguments)))
        for (_, command), arguments in packages_by_command.items()
    ]
    installing = (channel for channel, command in packages_by_command if command == channel.install)
    commands += dict.fromkeys(shlex.join(channel.finish) for channel in installing if channel.finish)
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


def is_brought(conflict: Conflict, repository: str, others: Iterable[str], problem: Problem) -> bool:
    """Return True if a new environment gets the component by installing the `others` from a repository."""
    name, request = conflict.recipe.name, problem.requests.get(conflict.recipe.name)
    if conflict.locked or (request and request.version != ANY):
        return False
    packagings = ((other, problem.recipes[other].packages.get(repository)) for other in others)
    bringing = (other for other, packaging in packagings if packaging and packaging.installs_needs)
    return any(name in problem.closure.reachable_from(other) for other in bringing if other != name)


def _locked_arguments(conflict: Conflict, channel: Channel, diagnosis: Diagnosis) -> list[str]:
    """Return the arguments that install those of the locked packages that the channel's source lacks."""
    problem = diagnosis.problem
    frameworks, repository, locked = problem.frameworks, channel.repository, conflict.locked
    request = problem.requests.get(conflict.recipe.name)
    if not locked or (
        request and request.source and channel.source and channel.source.name != request.source
    ):
        return []
    tracked.track_packages(locked.packages)
    installed = set(map(str, channel.source.contents.packages if channel.source else ()))
    arguments = []
    for name, version in locked.packages.items():
        pin = frameworks.pin_on(name, channel.source)
        if frameworks.would_overwrite(name, channel.source) or (
            pin and pin.installed and not pin.versions.admits(parse_version(version))
        ):
            return []  # that would replace a framework's wheel
        if f"{name} {version}" not in installed:
            arguments.append(repository.same_build.render(package=name, version=locked.pinned(name)))
    if arguments and locked.cuda:
        arguments += repository.beside.render(cuda=VersionParts.of(parse_version(locked.cuda))).split()
    # Its name is installed, so what is missing is another output or another build.
    return arguments or install_arguments(conflict, channel, diagnosis)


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
