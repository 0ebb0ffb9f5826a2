"""Rollback of a prefix to its previous build."""

from dataclasses import replace
from pathlib import Path

from composer.errors import ComposerError
from composer.layout import PREVIOUS
from composer.plan.model import Entry, Plan
from composer.write import manifest
from composer.write.survey import file_problem

_MAX_FILES_SHOWN = 12


def previous_plan(prefix: Path) -> Plan:
    """Return the previous build's plan. Fail unless all of its source files are unchanged."""
    if not (prefix / PREVIOUS).is_file():
        raise ComposerError(f"{prefix} has no earlier build", "one is kept each time a build changes it")
    plan = manifest.load(prefix, PREVIOUS)
    sourced = {entry.value: entry for entry in plan.entries.values() if entry.is_sourced}
    faults = [(entry, fault) for entry in sourced.values() if (fault := file_problem(entry))]
    if faults:
        raise _rollback_error(prefix, faults)
    # A reinstalled package has the same content but new mtimes.
    entries = {path: entry.with_current_stat() for path, entry in plan.entries.items()}
    return replace(plan, entries=entries)


def _rollback_error(prefix: Path, faults: list[tuple[Entry, str]]) -> ComposerError:
    lines = [f"cannot roll {prefix} back: its earlier build needs files that have changed or are gone"]
    lines += [
        f"  {entry.value} {fault} ({entry.package or entry.component})"
        for entry, fault in faults[:_MAX_FILES_SHOWN]
    ]
    lines += [f"  and {len(faults) - _MAX_FILES_SHOWN} more"] if faults[_MAX_FILES_SHOWN:] else []
    packages = ", ".join(dict.fromkeys(entry.package or entry.component for entry, _ in faults))
    return ComposerError("\n".join(lines), f"reinstall these in their original location: {packages}")
