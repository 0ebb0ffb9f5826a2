"""Build one shell command that installs the missing or incompatible components."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from composer.inventory.candidate import Candidate
from composer.inventory.inventory import Inventory
from composer.resolve.conflicts import Conflict, Diagnosis, diagnose
from composer.resolve.problem import Problem, Resolution
from composer.sources.model import Package, Source
from composer.spec.facts import Repository
from composer.spec.fields import Output
from composer.spec.recipe import Packaging
from composer.spec.requests import Request
from composer.spec.templates import VersionParts
from composer.versions import ANY, Constraint, Numbers, dotted, parse_version


class Channel(NamedTuple):
    """A repository, and the source that installing from it changes."""

    name: str
    repository: Repository
    source: Source | None
    """The source to install into. None if the user has no source of that kind yet."""

    @property
    def install(self) -> tuple[str, ...]:
        return self.source.contents.installer if self.source else self.repository.installer

    @property
    def reinstall(self) -> tuple[str, ...]:
        own = self.source.contents.reinstaller if self.source else ()
        return own or (*self.install, *self.repository.reinstall)


class InstallHint(NamedTuple):
    command: str
    """The shell command. Empty if nothing can be installed."""
    needs_new_source: bool
    unfixable: tuple[Conflict, ...]


def build_install_hint(diagnosis: Diagnosis) -> InstallHint:
    """Return the command that fixes the diagnosed conflicts, and the conflicts that it cannot fix."""
    channels = list(_install_channels(diagnosis.problem.inventory))
    offers = {
        conflict.recipe.name: {
            channel: arguments
            for channel in channels
            if (arguments := _install_arguments(conflict, channel, diagnosis))
        }
        for conflict in diagnosis.conflicts
    }

    def preference(channel: Channel) -> tuple[bool, bool, bool]:
        """Prefer one channel for all, even a new one: two package managers would not agree on a release."""
        fixes_all = all(channel in offer for offer in offers.values() if offer)
        is_in_use = any(kept.source is channel.source for kept in diagnosis.kept.values())
        return not fixes_all, channel.source is None, not is_in_use

    packages_by_command: dict[tuple[Channel, tuple[str, ...]], list[str]] = defaultdict(list)
    unfixable = []
    for conflict in diagnosis.conflicts:
        if damaged := _damaged_packages(conflict, channels):
            channel, packages = damaged
            packages_by_command[channel, channel.reinstall] += _exact_pins(packages, channel.repository)
        elif offer := offers[conflict.recipe.name]:
            channel = min(offer, key=preference)
            packages_by_command[channel, channel.install] += offer[channel]
        else:
            unfixable.append(conflict)
    commands = [
        shlex.join((*command, *dict.fromkeys(arguments)))
        for (_, command), arguments in packages_by_command.items()
    ]
    return InstallHint(
        " && ".join(commands), any(not channel.source for channel, _ in packages_by_command), tuple(unfixable)
    )


def reinstall_command(packages: Sequence[Package], source: Source, inventory: Inventory) -> str:
    """Return the command that reinstalls `packages`, or an empty string if no package manager owns them."""
    channel = _channel_of(packages[0], source, list(_install_channels(inventory)))
    if channel is None:
        return ""
    return shlex.join((*channel.reinstall, *_exact_pins(packages, channel.repository)))


def _install_channels(inventory: Inventory) -> Iterator[Channel]:
    repositories = inventory.catalogue.repositories
    for source in inventory.sources:
        in_use = [match.repository for match in inventory.all_matches[source]]
        fitting = [name for name in repositories if repositories[name].format == source.contents.format]
        for name in sorted(fitting, key=lambda name: -in_use.count(name)):
            yield Channel(name, repositories[name], source)
    yield from (
        Channel(name, repositories[name], None) for name in repositories if repositories[name].installer
    )


def _channel_of(package: Package, source: Source, channels: Sequence[Channel]) -> Channel | None:
    fitting = (
        channel
        for channel in channels
        if channel.source is source and channel.repository.format == package.format
    )
    return next(fitting, None)


def _damaged_packages(
    conflict: Conflict, channels: Sequence[Channel]
) -> tuple[Channel, Sequence[Package]] | None:
    """Return the packages that would resolve the conflict if reinstalled, and their channel."""
    for candidate, _ in conflict.rejected:
        missing = candidate.why_missing(conflict.level)
        rejections = {requirement.rejection(candidate) for requirement in conflict.requirements} - {None}
        if missing and missing.damaged and rejections == {missing.reason}:
            channel = _channel_of(missing.damaged[0], candidate.source, channels)
            if channel:
                return channel, missing.damaged
    return None


def _exact_pins(packages: Sequence[Package], repository: Repository) -> list[str]:
    return [repository.exact.render(package=package.name, version=package.version) for package in packages]


def _install_arguments(conflict: Conflict, channel: Channel, diagnosis: Diagnosis) -> list[str]:
    """Return the arguments that install a component through a channel, or [] if it cannot supply it."""
    repository = channel.repository
    packaging = conflict.recipe.packages.get(channel.name)
    request = diagnosis.problem.requests.get(conflict.recipe.name)
    if (
        not packaging
        or conflict.is_contradictory
        or (request and request.source and request.source != getattr(channel.source, "name", ""))
    ):
        return []
    release = _release_to_install(conflict, diagnosis)
    known = diagnosis.problem.inventory.catalogue.newest_releases
    if conflict.recipe.cuda and release[0] < min(known):
        return []  # a later CUDA's packages may be named like today's, but an earlier one's were not
    newest = known.get(release[0], (*release, 0))
    values = {
        "cuda": VersionParts.of(release),
        "release": VersionParts.of(release if release[1:] else newest),
    }
    values["version"] = VersionParts.of(conflict.versions.prefix)
    # An output without files of its own needs no package.
    levels = [level for level in conflict.level.implied if conflict.recipe.outputs[level].files]
    groups = [
        packaging.install[level].render(**values).split() if level in packaging.install else []
        for level in levels
    ]
    versions = _versions_to_install(conflict, packaging, release, repository, values)
    if not all(groups) or versions.is_empty:
        return []
    names = [name for group in groups for name in group]
    if _is_installed(conflict, channel, names, versions):
        return []
    pins = {"specifier": versions.specifier(), "range": versions.specifier(wildcard=False)}
    pins["prefix"] = dotted(versions.prefix)
    arguments = [name if "*" in name else repository.pin.render(package=name, **pins) for name in names]
    return arguments + (repository.beside.render(**values).split() if conflict.recipe.cuda else [])


def _is_installed(conflict: Conflict, channel: Channel, names: list[str], versions: Constraint) -> bool:
    """Return True if these packages are installed but lack the files: CUDA 11's wheel has no archives."""
    return any(
        channel.source in (candidate.source, None)
        and candidate.why_missing(conflict.level)
        and versions.admits(candidate.version)
        and set(names) <= {package.name for package in candidate.packages}
        for candidate, _ in conflict.rejected
    )


def _release_to_install(conflict: Conflict, diagnosis: Diagnosis) -> Numbers:
    """Return the CUDA release to install for: the toolkit's, unless this component requires another."""
    allowed = conflict.cuda & (conflict.versions.widened(2) if conflict.recipe.is_release else ANY)
    if len(diagnosis.release) > 1 and allowed.overlaps(diagnosis.release):
        return diagnosis.release
    return diagnosis.newest_within(allowed)


def _versions_to_install(
    conflict: Conflict,
    packaging: Packaging,
    release: Numbers,
    repository: Repository,
    values: dict[str, VersionParts],
) -> Constraint:
    binding = conflict.recipe.cuda
    if binding is None or not repository.pins_release:
        return conflict.versions
    if packaging.version:
        default = Constraint.under(parse_version(packaging.version.render(**values)))
        return default if conflict.versions == ANY else conflict.versions
    narrow = conflict.versions & binding.versions_for(release)
    return conflict.versions & binding.versions_for(release[:1]) if narrow.is_empty else narrow


class Additions(NamedTuple):
    installed: Mapping[str, Candidate]
    """The components that a source already has, in a version compatible with the resolution."""
    install_hint: InstallHint
    """The hint that installs the other components."""


def find_additions(resolution: Resolution, extra: Mapping[str, Output]) -> Additions:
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
    diagnosis = diagnose([problem])
    return Additions(
        {name: candidate for name, candidate in diagnosis.kept.items() if name in extra},
        build_install_hint(diagnosis),
    )
