"""Find where the components that a resolution lacks could come from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from composer.resolve.candidate import Candidate
from composer.resolve.conflicts import diagnose
from composer.resolve.problem import Problem
from composer.resolve.repair import InstallHint, build_install_hint
from composer.resolve.resolution import Resolution
from composer.spec.level import Output
from composer.spec.wishes import Request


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
