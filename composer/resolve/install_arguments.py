"""The packages and versions that supply one component from one repository."""

import re
from dataclasses import dataclass, replace

from composer import machine
from composer.fs import tracked
from composer.inventory.versions import declared_cuda
from composer.project.frameworks import Pin
from composer.resolve.channels import Channel
from composer.resolve.compilers import require_accepted_by
from composer.resolve.conflicts import Conflict, Diagnosis
from composer.resolve.install_versions import Target, find_target, prefix_to_pin, ranges_to_pin, within_major
from composer.resolve.problem import Problem
from composer.sources.model import Package, Source
from composer.spec.facts import toolkit_facts
from composer.spec.fields import PACKAGE_DATABASES, PackageFormat
from composer.spec.recipe import Packaging
from composer.versions import Constraint, Numbers, dotted, parse_version


def install_arguments(conflict: Conflict, channel: Channel, diagnosis: Diagnosis) -> list[str]:
    """Return the arguments that install a component through a channel, or [] if it cannot supply it."""
    packaging = conflict.recipe.packages.get(channel.name)
    if not packaging or not _may_supply(conflict, channel, packaging, diagnosis):
        return []
    if not (target := find_target(conflict, diagnosis)):
        return []
    conflict = _within_nvcc_limits(conflict, target, diagnosis)
    arguments = _Installation(conflict, channel, packaging, target, diagnosis.problem).arguments()
    if arguments and conflict.recipe.cuda:
        values = target.template_values(conflict.versions.prefix)
        arguments += channel.repository.beside.render(**values).split()
    return arguments


def _within_nvcc_limits(conflict: Conflict, target: Target, diagnosis: Diagnosis) -> Conflict:
    """Hold a host compiler to what the nvcc that is installed with it accepts."""
    nvcc = toolkit_facts().compiler.component
    if not conflict.recipe.is_host_compiler or all(
        other.recipe.name != nvcc for other in diagnosis.conflicts
    ):
        return conflict
    limit = require_accepted_by(conflict.recipe, diagnosis.problem.catalogue, target.release, nvcc)
    narrowed = replace(conflict, requirements=(*conflict.requirements, limit))
    return conflict if narrowed.versions.is_empty else narrowed


def _may_supply(conflict: Conflict, channel: Channel, packaging: Packaging, diagnosis: Diagnosis) -> bool:
    request = diagnosis.problem.requests.get(conflict.recipe.name)
    if request and request.source and not (channel.source and channel.source.name == request.source):
        return False
    is_for_host = not packaging.machines or machine.host().name in packaging.machines
    return is_for_host and not conflict.is_contradictory


@dataclass(frozen=True)
class _Installation:
    """One component, to be installed from one repository for one CUDA."""

    conflict: Conflict
    channel: Channel
    packaging: Packaging
    target: Target
    problem: Problem

    def arguments(self) -> list[str]:
        repository = self.channel.repository
        if not (ranges := self._ranges()):
            return []
        versions, required = ranges[0], self.conflict.versions
        if repository.pins_prefix:
            prefix = prefix_to_pin(self.conflict, self.packaging, self.target)
            names = self._names(required.prefix or prefix)
        else:
            prefix, names = versions.prefix, self._names(required.prefix or self._older_compiler())
        arguments = {name: self._pin(name, versions, prefix) for name in names}
        for name in names if repository.format == PackageFormat.WHEEL else ():
            if self.problem.frameworks.would_overwrite(name, self.channel.source):
                return []
            if (pin := self.problem.frameworks.pin_on(name, self.channel.source)) and pin.specifier:
                meeting = (one for one in (*ranges, required) if not (one & pin.versions).is_empty)
                if (ours := next(meeting, None)) is None:
                    return []  # that would replace a framework's wheel
                arguments[name], versions = name + _specifier_within(pin, ours), ours & pin.versions
        if self._is_beyond_distro(names):
            return []
        if self.channel.source and not self.channel.creator:
            return self._without_installed(arguments, self.channel.source, versions)
        return [] if self._lacked_files_before(names, versions) else list(arguments.values())

    def _older_compiler(self) -> Numbers:
        """Return the newest acceptable major, if a compiler was too new. A distro names packages so."""
        high = self.conflict.versions.high
        is_too_new = any(found.version >= high for found, _ in self.conflict.rejected)
        return (
            (high[0] - (not any(high[1:])),)
            if high and is_too_new and self.conflict.recipe.is_host_compiler
            else ()
        )

    def _is_beyond_distro(self, names: list[str]) -> bool:
        """Return True if a distro's version of an application was rejected, or may be too new for nvcc."""
        source, required = self.channel.source, self.conflict.versions
        if not (source and source.kind in PACKAGE_DATABASES and self.conflict.recipe.application):
            return False
        if (
            self.conflict.recipe.is_host_compiler
            and required.high
            and not (required.prefix or self._older_compiler())
        ):
            return True
        found = (one for one, _ in self.conflict.rejected if one.source is source)
        return any(set(names) <= {package.name for package in one.packages} for one in found)

    def _ranges(self) -> list[Constraint]:
        """Return the ranges that could be asked for, best first."""
        if self.channel.repository.pins_release:
            ranges = ranges_to_pin(self.conflict, self.packaging, self.target)
        else:
            ranges = [within_major(self.conflict, self.target)]
        return [versions for versions in ranges if not (versions & self.packaging.available).is_empty]

    def _names(self, version: Numbers) -> list[str]:
        """Return the packages of all the needed outputs, or [] if the repository lacks one of those."""
        # An output without files of its own needs no package.
        levels = [level for level in self.conflict.level.implied if self.conflict.recipe.outputs[level].files]
        templates, values = map(self.packaging.install.get, levels), self.target.template_values(version)
        groups = [template.render(**values).split() if template else [] for template in templates]
        return list(dict.fromkeys(name for group in groups for name in group)) if all(groups) else []

    def _pin(self, name: str, versions: Constraint, prefix: Numbers) -> str:
        if "*" in name:
            return name
        suffix = self.packaging.suffix
        return self.channel.repository.pin.render(
            package=name,
            specifier=versions.specifier(),
            range=versions.specifier(wildcard=False),
            prefix=dotted(prefix),
            suffix=suffix.render(**self.target.template_values(prefix)) if suffix else "",
        )

    def _lacked_files_before(self, names: list[str], versions: Constraint) -> bool:
        """Return True if these packages were found without the files, so that a new copy would lack them."""
        return any(
            candidate.why_missing(self.conflict.level)
            and versions.admits(candidate.version)
            and set(map(_bare_name, names)) <= {package.name for package in candidate.packages}
            for candidate, _ in self.conflict.rejected
        )

    def _fitting_packages(self, source: Source, versions: Constraint) -> dict[str, Package]:
        """Return the source's packages that are of the right CUDA and in one of the `versions`, by name."""
        recipe = self.conflict.recipe
        # A package that holds many components does not have this one's version.
        found = {package: one.version for one, _ in self.conflict.rejected for package in one.packages}
        return {
            match.package.name: match.package
            for match in self.problem.inventory.all_matches[source]
            if recipe in match.recipes
            and versions.admits(found.get(match.package, parse_version(match.package.version)))
            and (not recipe.cuda or declared_cuda(match)[:1] in ((), self.target.cuda[:1]))
        }

    def _without_installed(
        self, arguments: dict[str, str], source: Source, versions: Constraint
    ) -> list[str]:
        """Drop what is installed, and hold the other packages to it: only equal versions combine."""
        installed = self._fitting_packages(source, versions)
        own = (installed[name] for name in arguments if name in installed and name in self.packaging.match)
        if (first := next(own, None)) is None:
            return [argument for name, argument in arguments.items() if _bare_name(name) not in installed]
        version, same_build = parse_version(first.version), self.channel.repository.same_build
        # Also those that the recipe takes no file from, and names only to pin them.
        tracked.track_packages(self._names(version))
        installed |= {one.name: one for one in source.contents.packages if one.version == first.version}
        return [
            name if "*" in name else same_build.render(package=name, version=first.version)
            for name in self._names(version)
            if name not in installed or parse_version(installed[name].version) != version
        ]


def _bare_name(name: str) -> str:
    """Return a template's word without the pin that it may have: cudatoolkit for cudatoolkit=11.*."""
    return re.split("[=<>!]", name)[0]


def _specifier_within(pin: Pin, versions: Constraint) -> str:
    """Return pip's specifier for those of the `versions` that meet a framework's pin."""
    if versions & pin.versions == pin.versions:
        return pin.specifier
    return f"{versions.specifier()},{pin.specifier}"
