"""Findings: diagnostics about a result that can still be delivered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Severity = Literal["note", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    code: str
    """Stable across releases: scripts match on it."""
    severity: Severity
    message: str
    hint: str = ""


def abbreviate_list(names: Sequence[str], limit: int = 3) -> str:
    """Join the first `limit` names, and say how many were left out."""
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
