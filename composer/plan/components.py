"""Conversion of a candidate to the record that `list` and `scan` report."""

from collections.abc import Iterable

from composer.plan.model import Component
from composer.resolve.candidate import Candidate
from composer.sources.model import Package
from composer.spec.level import Output
from composer.spec.versions import dotted


def as_component(candidate: Candidate, packages: Iterable[Package], levels: Iterable[Output]) -> Component:
    versions = dict(sorted((package.name, package.version) for package in packages))
    return Component(
        name=candidate.name,
        version=dotted(candidate.version) or None,
        cuda=candidate.cuda[0] if candidate.cuda else None,
        source=candidate.source.name,
        source_path=str(candidate.source.path),
        packages=list(versions),
        package_versions=versions,
        outputs=[level.name for level in levels],
    )
