"""An installed Python distribution and its requirements, read without importing it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from composer.errors import ComposerError
from composer.fs import tracked
from composer.fs.sysroot import Sysroot
from composer.sources.model import Package
from composer.sources.wheels import installed_wheels, normalise_name
from composer.spec.fields import PackageFormat
from composer.versions import ANY, Constraint, dotted, parse_version

if TYPE_CHECKING:
    from email.message import Message

    from packaging.requirements import Requirement


class Distribution:
    def __init__(self, package: Package, info: Path, installed: Mapping[str, "Distribution"]) -> None:
        self.package, self.name, self.site = package, package.name, info.parent
        self.installed = installed
        """Every distribution in the same environment, by name."""
        self._info = info

    @cached_property
    def _metadata(self) -> "Message":
        from email.parser import HeaderParser  # most builds read no metadata

        name = "PKG-INFO" if self._info.suffix == ".egg-info" else "METADATA"
        try:
            return HeaderParser().parsestr(tracked.read_bytes(self._info / name).decode(errors="replace"))
        except OSError as error:
            raise ComposerError(
                f"cannot read the metadata of {self.package}: {error}", "reinstall it"
            ) from error

    @cached_property
    def _requirements(self) -> list["Requirement"]:
        return list(filter(None, map(parse_requirement, self._metadata.get_all("Requires-Dist", []))))

    @property
    def checkout(self) -> list[Path]:
        """Return the directory that an editable install imports from, if it is one."""
        return [directory for directory, is_editable in self.built_from if is_editable]

    @property
    def built_from(self) -> list[tuple[Path, bool]]:
        """Return the local directory that it was installed from, if any, and whether it is editable."""
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            origin = json.loads(tracked.optional_text(self._info / "direct_url.json"))
            from urllib.parse import unquote, urlsplit

            return [(Path(unquote(urlsplit(origin["url"]).path)), bool(origin["dir_info"].get("editable")))]
        return []

    @property
    def is_prebuilt(self) -> bool:
        """Return True for a wheel that its makers built. One that an installer builds is not manylinux."""
        return "manylinux" in tracked.optional_text(self._info / "WHEEL")

    @property
    def extras(self) -> list[str]:
        return [normalise_name(extra) for extra in self._metadata.get_all("Provides-Extra", [])]

    def requirements(self, extra: str = "") -> list["Requirement"]:
        """Return the requirements that `extra` adds, or the unconditional ones if it is empty."""
        applying = (req for req in self._requirements if self._marker_applies(req, extra))
        return [req for req in applying if not (extra and self._marker_applies(req, ""))]

    def installed_extras(self) -> list[str]:
        """Return the extras whose requirements are all installed. Installers record no chosen extras."""
        return [
            extra
            for extra in self.extras
            if all(normalise_name(req.name) in self.installed for req in self.requirements(extra))
        ]

    def follow(
        self, requirements: Iterable["Requirement"], stop: Callable[[str], bool] = lambda _: False
    ) -> Iterator[tuple["Distribution", str, "Requirement"]]:
        """Yield (parent, name, requirement) for `requirements`, then for those of what they installed.

        The walk does not enter a distribution whose name `stop` accepts.
        """
        pending, seen = [(self, requirement) for requirement in requirements], {(self.name, "")}
        for parent, requirement in pending:  # the list grows during the loop
            name = normalise_name(requirement.name)
            tracked.track_packages([name])
            yield parent, name, requirement
            if name in self.installed and not stop(name):
                for extra in ("", *sorted(map(normalise_name, requirement.extras))):
                    if (name, extra) not in seen:
                        seen.add((name, extra))
                        child = self.installed[name]
                        pending += [(child, req) for req in child.requirements(extra)]

    def _marker_applies(self, requirement: "Requirement", extra: str) -> bool:
        environment = {"extra": extra}
        # The environment's Python need not be the one that runs composer.
        if match := re.search(r"/python(3\.\d+)t?/(?:site|dist)-packages$", str(self.site)):
            environment |= {"python_version": match[1], "python_full_version": f"{match[1]}.0"}
        try:
            return requirement.marker is None or requirement.marker.evaluate(environment)
        except (ValueError, KeyError):
            return False


def read_distributions(sites: Sequence[Path]) -> dict[str, Distribution]:
    """Return the distributions that a Python with these site directories would import, by name."""
    installed: dict[str, Distribution] = {}
    for package, info in installed_wheels(sites):
        installed[package.name] = Distribution(package, info, installed)
    # Distros and `setup.py develop` still write these, with no list of files.
    for info in (info for site in sites for info in tracked.glob(site, "*.egg-info")):
        name, version, *_ = (*info.stem.split("-"), "")
        package = Package(normalise_name(name), version, PackageFormat.WHEEL, Sysroot(info.parent), tuple)
        installed.setdefault(package.name, Distribution(package, info, installed))
    return installed


def parse_requirement(text: str) -> "Requirement | None":
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        return Requirement(text)
    except InvalidRequirement:
        return None  # old releases have requirements that current installers reject


def required_versions(requirement: "Requirement") -> Constraint:
    """Convert PEP 440 specifiers to a constraint on three numbers: headers omit the fourth, the build."""
    constraint = ANY
    for specifier in requirement.specifier:
        numbers = parse_version(specifier.version)
        # composer matches versions by prefix and PEP 440 matches exactly, so pad with zeros.
        if specifier.operator in ("==", "!=", "<=") and not specifier.version.endswith("*"):
            numbers += (0,) * (3 - len(numbers))
        if any(numbers):
            operator = {"===": "==", ">": ">="}.get(specifier.operator, specifier.operator)
            constraint &= Constraint.parse(operator + dotted(numbers))
    return constraint.widened(3)
