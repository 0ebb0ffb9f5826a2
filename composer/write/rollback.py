"""Rollback of a prefix to its previous build."""

from dataclasses import replace
from pathlib import Path

from composer.errors import ComposerError
from composer.layout import PREVIOUS
from composer.plan.model import Entry, Plan
from composer.write import manifest
from composer.write.survey import fault_of

_MAX_FILES_SHOWN = 12


def previous_plan(prefix: Path) -> Plan:
    """Return the previous build's plan. Fail unless all of its source files are unchanged."""
    if not (prefix / PREVIOUS).is_file():
        raise ComposerError(f"{prefix} has no earlier build", "there is one once a build has changed it")
    plan = manifest.load(prefix, PREVIOUS)
    sourced = {entry.value: entry for entry in plan.entries.values() if entry.is_sourced}
    faults = [(entry, fault) for entry in sourced.values() if (fault := fault_of(entry))]
    if faults:
        raise _rollback_error(prefix, faults)
    # A reinstalled package has the same content but new mtimes.
    entries = {path: entry.stamped() for path, entry in plan.entries.items()}
    return replace(plan, entries=entries)


def _rollback_error(prefix: Path, faults: list[tuple[Entry, str]]) -> ComposerError:
    lines = [f"cannot roll {prefix} back: its earlier build needs files that are no longer as they were"]
    lines += [
        f"  {entry.value} {fault} ({entry.package or entry.component})"
        for entry, fault in faults[:_MAX_FILES_SHOWN]
    ]
    lines += [f"  and {len(faults) - _MAX_FILES_SHOWN} more"] if faults[_MAX_FILES_SHOWN:] else []
    packages = ", ".join(dict.fromkeys(entry.package or entry.component for entry, _ in faults))
    return ComposerError("\n".join(lines), f"install these again where they were: {packages}")
