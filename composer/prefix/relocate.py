"""A plan built for a placeholder path, so it can be cached and relocated."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from composer.findings import Finding
from composer.prefix.model import EntryKind, EnvChange, Plan
from composer.spec.fields import SourceLocation
from composer.spec.lock import Lock

PLACEHOLDER_PREFIX = Path("/prefix-d41f7c0e9b6a")


def needs_no_quoting(prefix: Path) -> bool:
    """Return True if a path needs no quoting in any language, so it can replace the placeholder."""
    return re.fullmatch(r"[\w./-]+", str(prefix), re.ASCII) is not None


class RelocatablePlan(NamedTuple):
    plan: Plan
    """The plan, built for the placeholder prefix or else for the one prefix that it is valid for."""
    lock: Lock
    sources: tuple[SourceLocation, ...]
    max_prefix_lengths: Mapping[str, int]
    """For some headers, the prefix path length above which they must be copied."""
    advice: tuple[Finding, ...] = ()
    """Findings about the shell that the plan was made in, which do not belong in the manifest."""
    checksum: str = ""
    """That of the cache entry which it was read from."""

    def relocate(self, prefix: Path) -> Plan:
        placeholder, path = str(self.plan.prefix), str(prefix)
        entries = dict(self.plan.entries)
        for name, entry in self.plan.entries.items():
            if entry.kind == EntryKind.TEXT:
                entries[name] = entry._replace(value=entry.value.replace(placeholder, path))
            elif entry.rewrite_to:
                entries[name] = entry._replace(rewrite_to=entry.rewrite_to.replace(placeholder, path))
        for name, longest in self.max_prefix_lengths.items():
            if len(path) > longest:
                entries[name] = entries[name]._replace(kind=EntryKind.COPY)
        environment = tuple(_relocate_change(change, placeholder, path) for change in self.plan.environment)
        findings = self.relocate_findings(prefix, self.plan.findings)
        compiler = self.plan.host_compiler and self.plan.host_compiler.replace(placeholder, path)
        return replace(
            self.plan,
            prefix=prefix,
            entries=entries,
            environment=environment,
            findings=findings,
            host_compiler=compiler,
        )

    def relocate_findings(self, prefix: Path, findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        paths = str(self.plan.prefix), str(prefix)
        return tuple(
            replace(finding, message=finding.message.replace(*paths), hint=finding.hint.replace(*paths))
            for finding in findings
        )


def _relocate_change(change: EnvChange, old: str, new: str) -> EnvChange:
    return change._replace(
        value=change.value and change.value.replace(old, new),
        prepend=tuple(item.replace(old, new) for item in change.prepend),
        append=tuple(item.replace(old, new) for item in change.append),
    )
