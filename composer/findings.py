"""Findings: diagnostics about a result that can still be delivered."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    code: str
    """Stable across releases: scripts match on it."""
    severity: Severity
    message: str
    hint: str = ""


@dataclass(frozen=True)
class FileFinding(Finding):
    files: tuple[str, ...] = ()
    """Every affected file. The message may name only a few."""
    package: str = ""


def errors_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))


def abbreviate_list(names: Sequence[str], limit: int = 3) -> str:
    """Join the first `limit` names, and say how many were left out."""
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
