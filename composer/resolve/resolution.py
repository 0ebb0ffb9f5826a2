"""One consistent set of components."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from composer.findings import Finding
from composer.resolve.candidate import Candidate, ComponentFile
from composer.resolve.problem import Problem
from composer.sources.model import Package
from composer.spec.level import Output
from composer.spec.recipe import OutputSpec
from composer.spec.versions import Numbers


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    level: Output

    @cached_property
    def files(self) -> list[ComponentFile]:
        return self.candidate.files(self.level)

    @property
    def packages(self) -> list[Package]:
        """Return the packages that the chosen files come from."""
        used = {file.package for file in self.files}
        return [package for package in self.candidate.packages if package in used or not used]

    @property
    def outputs(self) -> list[OutputSpec]:
        return [self.candidate.recipe.outputs[level] for level in self.level.implied]


@dataclass(frozen=True)
class Resolution:
    problem: Problem
    choices: Mapping[str, Choice]
    findings: tuple[Finding, ...]

    @property
    def cuda(self) -> Numbers:
        """Return the version of nvcc, else of cudart, else the CUDA major, or () if nothing uses CUDA."""
        candidates = [choice.candidate for choice in self.choices.values()]
        for name in ("nvcc", "cudart"):
            if name in self.choices and self.choices[name].candidate.version:
                return self.choices[name].candidate.version
        return (self.problem.major,) if any(candidate.cuda for candidate in candidates) else ()
