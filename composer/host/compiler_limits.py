"""The host compilers that an nvcc accepts."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from composer import machine
from composer.host.compilers import Compiler
from composer.spec.catalogue import Catalogue
from composer.spec.facts import toolkit_facts
from composer.spec.rules import Rules
from composer.versions import Constraint, Numbers, dotted, parse_version


@dataclass(frozen=True)
class CompilerLimits:
    """The host compilers that one nvcc supports."""

    nvcc: Numbers
    newest: dict[str, int]
    rules: Rules

    @property
    def reads_ccbin_variable(self) -> bool:
        return not Constraint(high=self.rules.reads_ccbin_since).admits(self.nvcc)

    def best(self, compilers: Iterable[Compiler]) -> Compiler | None:
        """Return the newest supported gcc, or else clang."""
        supported = filter(self.supports, compilers)
        return max(supported, key=lambda compiler: (compiler.family == "gcc", compiler.version), default=None)

    def supports(self, compiler: Compiler) -> bool:
        major, oldest = compiler.version[0], self.rules.oldest_compilers.get(compiler.family, 0)
        in_range = oldest <= major <= self.newest.get(compiler.family, major)
        return in_range and not any(
            rule.family == compiler.family
            and rule.versions.admits(compiler.version)
            and rule.nvcc.admits(self.nvcc)
            and rule.machine in ("", machine.host().name)
            for rule in self.rules.rejected_compilers
        )

    def __str__(self) -> str:
        oldest = self.rules.oldest_compilers
        ranges = [f"{family} {oldest.get(family, 0)} to {newest}" for family, newest in self.newest.items()]
        return f"nvcc {dotted(self.nvcc)} takes {' or '.join(ranges) or 'gcc or clang'}"


def nvcc_limits(version: Numbers, host_config: str | None, catalogue: Catalogue) -> CompilerLimits:
    """Return the compiler versions that an nvcc supports. Its host_config.h overrides the table."""
    table = catalogue.rules.newest_compilers
    is_known = version[:2] <= max(catalogue.newest_releases.values())
    releases = [release for release in table if is_known and release <= version[:2]]
    newest = dict(table[max(releases)]) if releases else {}
    text = Path(host_config).read_text(encoding="latin-1") if host_config else ""
    for family, check in toolkit_facts().compiler.version_checks.items():
        if bounds := [parse_version(match[1] or "") for match in re.finditer(check.pattern, text)]:
            newest[family] = (*bounds[-1], 0)[0] - check.excess
    return CompilerLimits(version, newest, catalogue.rules)
