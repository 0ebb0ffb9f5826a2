"""The package managers that a fix can use, and the sources that they install into."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from composer import dirs
from composer.inventory.inventory import Inventory
from composer.inventory.versions import declared_cuda
from composer.project.directory import project_directory
from composer.resolve.conflicts import Diagnosis
from composer.resolve.problem import Problem
from composer.sources import conda
from composer.sources.model import Package, Source
from composer.spec.facts import Repository
from composer.spec.fields import PACKAGE_DATABASES, PackageFormat
from composer.versions import dotted


class Channel(NamedTuple):
    """A repository, and the source that installing from it changes."""

    name: str
    repository: Repository
    source: Source | None
    """The source to install into. None if the user has no source of that kind yet."""
    creator: tuple[str, ...] = ()
    """A command that installs into a new environment instead, where the default sources will find it."""
    setup: tuple[str, ...] = ()
    """A command that has to come before that."""

    @property
    def install(self) -> tuple[str, ...]:
        return self.creator or (self.source.contents.installer if self.source else self.repository.installer)

    @property
    def reinstall(self) -> tuple[str, ...]:
        own = self.source.contents.reinstaller if self.source else ()
        return own or (*self.install, *self.repository.reinstall)

    def exact_pins(self, packages: Sequence[Package]) -> list[str]:
        pin = self.repository.exact
        return [pin.render(package=package.name, version=package.version) for package in packages]


def install_channels(inventory: Inventory) -> Iterator[Channel]:
    repositories = inventory.catalogue.repositories
    for source in inventory.sources:
        in_use = [match.repository for match in inventory.all_matches[source]]
        fitting = [name for name in repositories if repositories[name].format == source.contents.format]
        for name in sorted(fitting, key=lambda name: -in_use.count(name)):
            yield Channel(name, repositories[name], source)
    yield from (Channel(name, known, None) for name, known in repositories.items() if known.installer)


def with_creator(channel: Channel, diagnosis: Diagnosis) -> Channel:
    """Return the channel, or one that makes a new default source in place of none or of composer's own."""
    problem, source = diagnosis.problem, channel.source
    if problem.profile.sources is not None:
        return channel
    is_own = source and source.path == Path(sys.prefix) and source is not problem.inventory.sources[0]
    if is_own and channel.repository.format == PackageFormat.WHEEL:
        venv = project_directory() / ".venv"
        setup = () if os.path.exists(venv) else ("python3", "-m", "venv", str(venv))
        return channel._replace(creator=(str(venv / "bin/pip"), "install"), setup=setup)
    if source or channel.repository.format != PackageFormat.CONDA:
        return channel
    path = Path(f"{dirs.toolkit_root()}-{dotted(diagnosis.release)}")
    return channel._replace(creator=conda.client_command("create", path))


def may_lack_major(channel: Channel, problem: Problem) -> bool:
    """Return True if nothing shows that a system's repository has the CUDA that a framework needs.

    A distro has one release, and NVIDIA's repository, which names each, may not be configured.
    """
    if not (problem.follows_project and channel.source and channel.source.kind in PACKAGE_DATABASES):
        return False
    matches = (
        match for match in problem.inventory.all_matches[channel.source] if match.repository == channel.name
    )
    installed = {declared_cuda(match)[:1] for match in matches if match.recipes[0].cuda}
    names_releases = any(field == "name" for field, _ in channel.repository.cuda_patterns)
    return not (installed if names_releases else (problem.major,) in installed)


def channel_of(package: Package, source: Source, channels: Sequence[Channel]) -> Channel | None:
    own = (channel for channel in channels if channel.source is source)
    return next((channel for channel in own if channel.repository.format == package.format), None)
